"""Finds a worker's device, and keeps on it as many of the rows as fit."""

import socket
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor

from guagua_py.errors import MachineError
from guagua_py.wire import Array

WORKING_BYTES = 2 << 30
"""A group of lanes and a strip of rows are sized to fit in this, whatever the network."""


def open_device(kind: str, worker: int) -> torch.device:
    """Deals the visible GPUs to the workers in turn. Under Spark, a task sees only its own."""
    if kind == "cpu":
        torch.set_num_threads(1)  # Its sums would depend on the threads. Workers bring their own.
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        raise MachineError(
            f"guagua.nn.device is cuda, but PyTorch {torch.__version__} on {socket.gethostname()} "
            f"{cause}. Check the driver and CUDA_VISIBLE_DEVICES, or set guagua.nn.device=cpu."
        )
    return torch.device("cuda", (worker - 1) % torch.cuda.device_count())


def require_fit(device: torch.device, precision: str) -> None:
    if device.type == "cpu":
        return
    host = socket.gethostname()
    if precision == "bfloat16" and torch.cuda.get_device_capability(device) < (8, 0):
        raise MachineError(
            f"GPU {device.index} on {host} is too old for bfloat16. "
            "Set guagua.nn.precision=float32."
        )
    if (free := free_bytes(device)) < WORKING_BYTES:
        raise MachineError(
            f"GPU {device.index} on {host} has {free >> 20} MiB free, and a worker needs "
            f"{WORKING_BYTES >> 20}. Free it, or run fewer workers there (guagua.worker.number)."
        )


def free_bytes(device: torch.device) -> int:
    """Counts what PyTorch has cached as free too. The CPU device has no memory of its own."""
    if device.type == "cpu":
        return 0
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


@contextmanager
def memory_errors() -> Iterator[None]:
    try:
        yield
    except torch.cuda.OutOfMemoryError as error:
        raise MachineError(
            f"A GPU on {socket.gethostname()} has run out of memory. See what else uses it, or run "
            "fewer workers there (guagua.worker.number)."
        ) from error


class Tables:
    """Copies read-only arrays to the device while there is room, and streams from the others."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._copies: dict[int, Tensor | None] = {}
        self._lock = threading.Lock()

    def take(self, array: Array, index: Tensor) -> Tensor:
        """Returns `array[index]`, with the same bits wherever the array lies."""
        if (copy := None if array.flags.writeable else self._copy_of(array)) is not None:
            return copy[index]
        return torch.from_numpy(array.take(index.cpu().numpy(), axis=0)).to(self.device)

    def _copy_of(self, array: Array) -> Tensor | None:
        with self._lock:
            if id(array) not in self._copies:
                self._copies[id(array)] = None
                weakref.finalize(array, self._copies.pop, id(array))  # Its lane has moved away.
                if array.nbytes + WORKING_BYTES <= free_bytes(self.device):
                    with suppress(torch.cuda.OutOfMemoryError):  # Another process was quicker.
                        self._copies[id(array)] = torch.tensor(array, device=self.device)
            return self._copies[id(array)]
