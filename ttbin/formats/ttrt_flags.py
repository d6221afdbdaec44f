"""The flags of `ttrt run` that only a card has use for. They are accepted and change nothing."""

# Each with whether it takes a value.
IGNORED_FLAGS = {
    "ignore_version": False,
    "enable_program_cache": False,
    "enable_perf_trace": False,
    "blocking_cq": False,
    "dump_kernels": False,
    "load_kernels": False,
    "use_loc_for_kernel_name": False,
    "disable_eth_dispatch": False,
    "disable_device_address_validation": False,
    "disable_swap_binary_operands": False,
    "disable_read_update_index_for_kv_cache": False,
    "disable_blackhole_workarounds": False,
    "dump_device_rate": True,
    "fabric_config": True,
    "kernel_source_dir": True,
    "trace_region_size": True,
    "memory_log_level": True,
    "atol_allclose": True,
    "rtol_allclose": True,
}
