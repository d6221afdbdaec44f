"""The LLVM module of any kernel."""

from ttbin.kernels.codegen.elementwise import write_elementwise, write_transposing
from ttbin.kernels.codegen.exact_product import ExactProductWriter
from ttbin.kernels.codegen.exact_steps import write_steps
from ttbin.kernels.codegen.frame import Frame
from ttbin.kernels.codegen.product import ProductWriter
from ttbin.kernels.codegen.reduction import write_in_lanes, write_in_order
from ttbin.kernels.codegen.scattering import write_scattering
from ttbin.kernels.codegen.scheduler import write_scheduler
from ttbin.kernels.codegen.sparse_product import SparseProductWriter
from ttbin.kernels.specs import MatrixUnit, Product, Reduction, Scattering, Scheduler, Spec, Steps, Transposition
from ttbin.kernels.target import Target


def generate(name: str, spec: Spec, target: Target, callee: str = "steps") -> str:
    """`callee` names the function of an exact product's `Steps`."""
    if isinstance(spec, Steps):
        return str(write_steps(name, spec))
    if isinstance(spec, Scheduler):
        return str(write_scheduler(name, spec, target))
    frame = Frame(name, spec, target)
    match spec.method:
        case Product(unit=MatrixUnit() as unit) as product:
            ExactProductWriter(frame, product, unit, callee).write()
        case Product() as product:
            (SparseProductWriter if product.sparse_block else ProductWriter)(frame, product).write()
        case Reduction() as reduction:
            (write_in_order if reduction.in_order else write_in_lanes)(frame, reduction)
        case Transposition() as transposition:
            write_transposing(frame, transposition)
        case Scattering() as scattering:
            write_scattering(frame, scattering)
        case None:
            write_elementwise(frame)
    return str(frame.code)
