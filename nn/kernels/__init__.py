"""Offers the NumPy, C and PyTorch kernels behind one interface."""

from dataclasses import dataclass
from typing import Annotated

from guagua_py.errors import InputError
from nn.kernels.fused import FusedKernel, can_run
from nn.kernels.interface import Kernel, Rows
from nn.kernels.library import INSTRUCTION_SETS, usable_instruction_sets
from nn.kernels.operations import Program
from nn.kernels.reference import NumpyKernel

__all__ = ["KERNEL_NAMES", "Kernel", "KernelOptions", "Rows", "make_kernel", "uses_c"]

KERNEL_NAMES = ("auto", *INSTRUCTION_SETS, "numpy", "torch")


@dataclass(frozen=True)
class KernelOptions:
    """Says where a job computes. Only its workers need PyTorch or a GPU, so only they import it."""

    given: Annotated[str, "nn.kernel"]
    device: Annotated[str, "nn.device"]
    products: Annotated[str, "nn.precision"]

    @property
    def choice(self) -> str:
        return "torch" if self.given == "auto" and self._needs_torch else self.given

    @property
    def _needs_torch(self) -> bool:
        return (self.device, self.products) != ("cpu", "float32")

    def require_valid(self, precision: str) -> None:
        if self.choice != "torch":
            _require_built(self.choice)
            if self._needs_torch:
                raise InputError(
                    f"guagua.nn.kernel is {self.choice}, but only torch can run on a GPU or in "
                    "bfloat16. Leave it unset, or see guagua.nn.device and guagua.nn.precision."
                )
        if precision == "float64" and self.products != "float32":
            raise InputError("guagua.nn.preset trains in float64. Unset guagua.nn.precision.")

    def require_device(self, worker: int) -> None:
        if self.choice == "torch":
            from nn.kernels.pytorch.device import open_device, require_fit

            require_fit(open_device(self.device, worker), self.products)

    def make(self, program: Program, precision: str, worker: int) -> Kernel:
        if self.choice != "torch":
            return make_kernel(program, precision, self.choice)
        from nn.kernels.pytorch.device import open_device
        from nn.kernels.pytorch.kernel import TorchKernel

        return TorchKernel(program, open_device(self.device, worker), precision, self.products)

    def describe(self, program: Program, precision: str) -> str:
        if self.choice != "torch":
            return make_kernel(program, precision, self.choice).name
        return f"PyTorch ({self.device}, {self.products if precision == 'float32' else precision})"


def uses_c(precision: str, choice: str) -> bool:
    return bool(usable_instruction_sets()) and choice != "numpy" and precision == "float32"


def make_kernel(
    program: Program, precision: str, choice: str = "auto"
) -> FusedKernel | NumpyKernel:
    """Returns a kernel that needs nothing but the CPU, as scoring does."""
    _require_built(choice)
    usable = usable_instruction_sets()
    if uses_c(precision, choice) and can_run(program):
        return FusedKernel(program, usable[0] if choice == "auto" else choice)
    kernel = NumpyKernel(program, precision)
    if not usable and precision == "float32":
        kernel.name += ", since the package was installed without a C compiler"
    return kernel


def _require_built(choice: str) -> None:
    usable = ["auto", *usable_instruction_sets(), "numpy"]
    if choice not in usable:
        raise InputError(f"guagua.nn.kernel is {choice}, but this machine has {', '.join(usable)}.")
