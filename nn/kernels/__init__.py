"""The NumPy reference and the C kernels, behind one interface."""

from guagua_py.errors import InputError
from nn.kernels import fused
from nn.kernels.interface import Kernel, Rows
from nn.kernels.operations import Program
from nn.kernels.reference import NumpyKernel

__all__ = ["KERNEL_NAMES", "Kernel", "Rows", "make_kernel", "require_kernel"]

KERNEL_NAMES = ("auto", *fused.INSTRUCTION_SETS, "numpy")


def require_kernel(choice: str) -> None:
    usable = ["auto", *fused.usable_instruction_sets(), "numpy"]
    if choice not in usable:
        raise InputError(f"guagua.nn.kernel is {choice}, but this machine has {', '.join(usable)}.")


def make_kernel(program: Program, precision: str, choice: str = "auto") -> Kernel:
    require_kernel(choice)
    usable = fused.usable_instruction_sets()
    if usable and choice != "numpy" and precision == "float32" and fused.can_run(program):
        return fused.FusedKernel(program, usable[0] if choice == "auto" else choice)
    kernel = NumpyKernel(program, precision)
    if not usable and precision == "float32":
        kernel.name += ", since the package was installed without a C compiler"
    return kernel
