"""The chart of docs/performance.md."""

from pathlib import Path

from tools.speed.models import Times

_PEERS = {"inductor": "torch.compile", "torch": "PyTorch", "onnxruntime": "ONNX Runtime", "xla": "XLA"}


def draw(times: Times, path: Path) -> None:
    """Each runtime's speed beside ttbin's, in whichever of its types is faster."""
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(9, 3.6), layout="constrained")
    timed = {runtime.split("-")[0] for row in times.values() for runtime in row}
    labels = {peer: label for peer, label in {"ttbin": "ttbin", **_PEERS}.items() if peer in timed}
    for position, (peer, label) in enumerate(labels.items()):
        speeds = []
        for row in times.values():
            own = [seconds for runtime, seconds in row.items() if seconds and runtime.split("-")[0] == peer]
            speeds.append((row["ttbin"] or 0) / min(own) if own else 0)
        shift = (position - (len(labels) - 1) / 2) * 0.17
        axes.bar([index + shift for index in range(len(times))], speeds, 0.16, label=label)
    axes.set_xticks(range(len(times)), list(times), fontsize=8, rotation=12)
    axes.set_ylabel("speed (ttbin = 1)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=110)
