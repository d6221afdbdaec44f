"""Questions about sets of cores."""

from ttbin.errors import Error
from ttbin.model.cores import CoreRangeSet


def require_on_grid(cores: CoreRangeSet, grid: tuple[int, int]) -> None:
    width, height = grid
    for part in cores.ranges:
        if not (0 <= part.start.x <= part.end.x < width and 0 <= part.start.y <= part.end.y < height):
            corners = f"({part.start.x}, {part.start.y}) to ({part.end.x}, {part.end.y})"
            raise Error(f"the cores {corners} are no rectangle of the chip's {width}x{height} grid")


def overlap(first: CoreRangeSet, second: CoreRangeSet) -> bool:
    return any(
        a.start.x <= b.end.x and b.start.x <= a.end.x and a.start.y <= b.end.y and b.start.y <= a.end.y
        for a in first.ranges
        for b in second.ranges
    )
