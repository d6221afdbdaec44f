"""Puts a matrix product's operands in the form that its kernel reads. For static operands this happens once."""

from dataclasses import dataclass

from ttbin.kernels import graph
from ttbin.kernels.graph import Assemble, Fill, Map, Matmul, Node, Scalar, View
from ttbin.kernels.layout import Factors, Layout, lane_stride, simplified, split
from ttbin.kernels.shaping import concat, pad
from ttbin.kernels.specs import LANES, Product
from ttbin.kernels.target import Target
from ttbin.kernels.tensor import Tensor
from ttbin.model.tensor import DType
from ttbin.tensors.pages import ceil_div

_BLOCK_BYTES = 256 << 10  # of the left operand in one unit of work: it should stay in the second-level cache
_FEWEST_BLOCK_TILES = 24  # so that each panel fetched from memory serves many rows
_FEWEST_UNITS = 32
_LARGE_MATRIX = 1 << 19  # elements
_MOST_REREAD_BYTES = 16 << 20
_BAND_ROWS = range(128, 31, -1)
_SPARSE_BLOCKS = range(64, 30, -2)  # depths: one word has a bit for each term
_SPARSE_WIDTHS = (96, 80, 64)  # one row's sums must keep the multipliers busy, and fit in the registers
_SPARSE_ROWS = range(49, 256)  # that share the work of widening a block
_EXACT_TILE = 64  # rows and columns that share the work of splitting each other's operand


@dataclass(frozen=True, slots=True)
class PackedOperands:
    left: Node
    panels: Node
    panels_by_matrix: Factors  # where each matrix of the batch has its panels
    right_dtype: DType
    product: Product


def _widened(node: Node) -> Node:
    """As float32. Windows and padding go on top of the conversion, so that each element is converted once."""
    if node.dtype is DType.FLOAT32:
        return node
    if isinstance(node, View) and node.size > node.sources[0].size:
        return graph.view(_widened(node.sources[0]), node.layout)
    if isinstance(node, Assemble) and any(isinstance(source, Fill) for source in node.sources):
        parts = [Tensor(source, (source.size,)).astype(DType.FLOAT32).node for source in node.sources]
        return graph.assembled(node.size, DType.FLOAT32, zip(parts, node.places, strict=True))
    return Tensor(node, (node.size,)).astype(DType.FLOAT32).node


def _distinct_matrices(node: Node, matrix_size: int) -> tuple[Node, Factors]:
    """A batch without the matrices that it repeats, and the number among those left of each one that it had."""
    parts = split(node.layout.factors, matrix_size) if isinstance(node, View) else None
    if not isinstance(node, View) or parts is None:
        return node, Layout.identity(node.size // matrix_size).factors
    batch, matrix = parts
    (offset, distinct), numbering = Layout(node.layout.offset, batch).without_repeats()
    return graph.view(node.sources[0], Layout(offset, simplified(distinct + matrix))), numbering.factors


def _panels(right: Tensor, width: int) -> Tensor:
    """[batch, depth, columns] to [batch, panel, depth, width]; bfloat16s of neighbouring depth share a word."""
    batch, depth, columns = right.shape
    whole, rest = divmod(columns, width)

    def paired(x: Tensor) -> Tensor:
        if x.dtype is DType.FLOAT32:
            return x
        even, odd = x[:, :, 0::2], x[:, :, 1::2]
        return Tensor(graph.mapped("pair", DType.UINT32, even.node, odd.node), even.shape)

    panels = paired(right[..., : whole * width].reshape(batch, depth, whole, width).swapaxes(1, 2))
    if not rest:
        return panels
    return concat([panels, pad(paired(right[:, None, :, whole * width :]), [(0, 0)] * 3 + [(0, width - rest)])], 1)


def _tile(node: Matmul, target: Target) -> tuple[int, int]:
    """The rows and columns of sums that the registers hold, with room left for the operands."""
    sums = target.registers * 3 // 4 * target.register_lanes
    width = max(LANES, sums // 6)
    while width < 64 and 2 * width * node.rows <= sums:
        width *= 2
    right = node.sources[1]
    if node.rows <= 2 and not right.static and isinstance(right, View) and lane_stride(right.layout.factors) > 1:
        width = LANES  # transposing is most of the work, and goes fastest along few columns at once
    width = _without_waste(width, node.columns)
    return min(node.rows, 12, sums // width), width


def _without_waste(width: int, columns: int) -> int:
    while width > LANES and -columns % width > columns // 8:
        width //= 2
    return width


def _exact_product(node: Matmul, target: Target) -> Product:
    patch_rows = min(target.registers * target.register_lanes // (2 * LANES), 8)  # its sums take half the registers
    tile = min(node.rows, _EXACT_TILE), _without_waste(_EXACT_TILE, node.columns)
    return Product(node.rows, node.run, *tile, 1, node.unit, min(patch_rows, 1 << node.rows.bit_length() - 1))


def _is_rectified(node: Node) -> bool:
    """Whether these are the results of a ReLU, about half of which tend to be zero."""
    while isinstance(node, View | Assemble | Map):
        operands = [each for each in getattr(node, "operands", node.sources) if not isinstance(each, Fill | Scalar)]
        if len(operands) != 1:
            return False
        if isinstance(node, Map) and node.function == "maximum":
            return any(getattr(each, "value", each) == Scalar(each.dtype, 0) for each in node.operands)
        if isinstance(node, Map) and node.function not in ("cast", "bitcast", "and", "minimum"):
            return False
        node = operands[0]
    return False


def _sparse_product(node: Matmul, target: Target) -> Product | None:
    """Only for AVX2: with wider registers a block of the panel overflows the cache, and NEON cannot list zeros fast."""
    block = next((depth for depth in _SPARSE_BLOCKS if node.run % depth == 0), 0)
    width = min(_SPARSE_WIDTHS, key=lambda width: -node.columns % width)
    suits = block and node.rows >= _SPARSE_ROWS.start and -node.columns % width <= node.columns // 8
    if not (suits and target.register_lanes == 8 and _is_rectified(node.sources[0])):
        return None
    other_units = node.size // (node.rows * node.columns) * ceil_div(node.columns, width)
    rows = min(max(node.rows * other_units * 2 // _FEWEST_UNITS, _SPARSE_ROWS.start), _SPARSE_ROWS.stop, node.rows)
    return Product(node.rows, node.run, rows, width, 1, sparse_block=block)


def _bands(node: Matmul, right: Node) -> int:
    """Into how many equal bands of rows to cut each of a batch of large products.

    Bands can join a chain, and then attention's scores never exist whole. Each reads all of the right operand.
    """
    is_batch = node.size > node.rows * node.columns
    is_large = node.rows * max(node.depth, node.columns) >= _LARGE_MATRIX
    if not (is_batch and is_large and node.depth * node.columns * right.dtype.bits // 8 <= _MOST_REREAD_BYTES):
        return 1
    return node.rows // next((rows for rows in _BAND_ROWS if node.rows % rows == 0), node.rows)


def _blocked(product: Product, node: Matmul, left: Node, right: Node) -> Product:
    tile_bytes = product.tile_rows * node.depth * left.dtype.bits // 8
    other_units = node.size // (product.matrix_rows * node.columns) * ceil_div(node.columns, product.panel_columns)
    for_cache = max(_FEWEST_BLOCK_TILES, _BLOCK_BYTES // tile_bytes)
    for_threads = max(8, ceil_div(product.row_tiles * other_units, _FEWEST_UNITS))
    if node.depth * node.columns * right.dtype.bits // 8 <= _BLOCK_BYTES // 2:
        for_cache = 8  # all panels stay in cache, so finish few rows at a time, while their lines are there too
    return product._replace(block_tiles=min(for_cache, for_threads, product.row_tiles))


def pack(node: Matmul, target: Target) -> PackedOperands:
    left, right = node.sources
    if node.unit:
        product = _exact_product(node, target)
    elif sparse := _sparse_product(node, target):
        product = sparse
    else:
        if not (target.has_bf16_dot and right.dtype is DType.BFLOAT16):
            left = _widened(left)
        product = Product(node.rows, node.run, *_tile(node, target), 1)
    right, numbering = _distinct_matrices(right, node.depth * node.columns)
    runs = Tensor(right, (right.size,)).reshape(-1, node.depth // node.run, node.run, node.columns)
    whole_runs = pad(runs, [(0, 0), (0, 0), (0, product.padded_run - node.run), (0, 0)])
    panels = _panels(whole_runs.reshape(runs.shape[0], -1, node.columns), product.panel_columns)
    by_matrix = tuple((size, number * (panels.size // panels.shape[0])) for size, number in numbering)
    if not (node.unit or product.sparse_block):
        bands = _bands(node, right)
        by_matrix = simplified((*by_matrix, (bands, 0)))
        product = _blocked(product._replace(matrix_rows=node.rows // bands), node, left, right)
    return PackedOperands(left, panels.node, by_matrix, right.dtype, product)
