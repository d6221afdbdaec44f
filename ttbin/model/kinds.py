"""Groups of ops that several layers treat alike, by today's names."""

MATMULS = ("ttnn.matmul", "ttnn.linear", "ttnn.sparse_matmul")
CONVOLUTIONS = ("ttnn.conv1d", "ttnn.conv2d", "ttnn.conv_transpose2d")  # those that take a `conv2d_config`
PRODUCTS = (*MATMULS, *CONVOLUTIONS, "ttnn.conv3d")
TRANSFERS = ("ttnn.to_device", "ttnn.from_device", "ttnn.to_layout", "ttnn.to_memory_config", "ttnn.to_tensor_spec")
CONVERSIONS = (*TRANSFERS, "ttnn.typecast")
BOOKKEEPING = ("ttnn.deallocate", "ttnn.get_device")
