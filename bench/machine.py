"""What this machine is and can do, and whether the peers make full use of it."""

import os
import platform
import re
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from bench.common import interleave, run, seconds
from bench.peers.sgemm import best_rate
from bench.race import check, peer, threads

# A BLAS that leaves AVX-512 unused, as MKL does on AMD, reaches about half.
LEAST_BLAS_SHARE = 0.7


def describe() -> None:
    processor = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", processor)
    vectors = [flag for flag in ("avx2", "avx512f", "asimd") if flag in processor.split()]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    print(
        f"{name[1] if name else platform.machine()} ({', '.join(vectors)}), "
        f"{len(os.sched_getaffinity(0))} of {os.cpu_count()} cores, {memory / 2**30:.0f} GB, "
        f"Python {platform.python_version()}."
    )
    copies = [library for library in threadpool_info() if library["internal_api"] == "openblas"]
    for architecture in sorted({library["architecture"] for library in copies}):
        print(f"OpenBLAS runs its {architecture} kernels.")
    has = "has" if "amx_bf16" in processor else "has no"
    print(f"bfloat16 on AMX is not raced: we have no such path. This CPU {has} AMX.")


def sgemm_rate() -> float:
    """One core's flops a second, as they are now."""
    with threadpool_limits(1):
        return best_rate(np.asarray)


def memory_rate() -> float:
    """The bytes that one core reads in a second."""
    long = np.ones(1 << 27, np.float32)
    with threadpool_limits(1):
        return long.nbytes / min(seconds(scan) for scan in [long.max, lambda: long @ long] * 5)


def require_free_openblas() -> None:
    forced = sorted(os.environ.keys() & {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"})
    check(not forced, f"{' and '.join(forced)} may slow the peers. Run it without")


def require_fast_pytorch(python: str | None) -> None:
    command = peer("sgemm", python=python)
    sides = {"numpy": sgemm_rate, "torch": lambda: float(run(command, env=threads(1)))}
    machine, torch = (max(rates) for rates in interleave(sides, 3).values())
    found = f"PyTorch's sgemm reaches {torch / 1e9:.0f} GFLOP/s, and NumPy's {machine / 1e9:.0f}"
    check(
        torch > LEAST_BLAS_SHARE * machine,
        f"{found}. Take conda-forge's `pytorch-cpu=*=cpu_generic*`, which uses OpenBLAS",
    )
    print(f"{found}.")
