"""Races us against our peers on the same rows, network and cores, and prints one table."""

import argparse
import compileall
import importlib
import os
import platform
import re
from pathlib import Path

os.environ["POLARS_MAX_THREADS"] = "1"  # For every side. It must precede the import.

from bench.common import ROOT, row
from bench.race import HEADINGS, require

RACES = ("kernel", "rounds", "million", "letter", "scoring")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    add = parser.add_argument
    add("races", nargs="*", metavar="RACE", help=f"{', '.join(RACES)}; all by default")
    add("--repeats", type=positive, default=5, metavar="N", help="each side's turns (5)")
    add("--torch", metavar="PYTHON", help="the Python of an environment with PyTorch and polars")
    add("--rows", type=positive, default=10**6, metavar="N", help="for million and scoring")
    options = parser.parse_args()
    if unknown := set(options.races) - set(RACES):
        parser.error(f"there is no race {min(unknown)}; choose from {', '.join(RACES)}")
    return options


def describe_machine() -> None:
    processor = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", processor)
    vectors = [flag for flag in ("avx2", "avx512f", "asimd") if flag in processor.split()]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    print(
        f"{name[1] if name else platform.machine()} ({', '.join(vectors)}), "
        f"{len(os.sched_getaffinity(0))} of {os.cpu_count()} cores, {memory / 2**30:.0f} GB, "
        f"Python {platform.python_version()}."
    )
    has = "has" if "amx_bf16" in processor else "has no"
    print(f"bfloat16 on AMX is not raced: we have no such path. This CPU {has} AMX.")


def main() -> None:
    options = parse()
    # Two workers run, so no side may spread over more cores than two.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    races = [importlib.import_module(f"bench.races.{name}") for name in options.races or RACES]
    versions = require({peer for race in races for peer in race.PEERS}, options.torch)
    for package in ("guagua_py", "nn"):  # pip has done so for the peers.
        compileall.compile_dir(ROOT / package, quiet=1)
    describe_machine()
    print(f"Peers: {versions}. Figures are the median (least-most) of {options.repeats} turns.\n")
    row(*HEADINGS)
    row(*["---"] * len(HEADINGS))
    for race in races:
        for result in race.race(options):
            row(*result.cells())


if __name__ == "__main__":
    main()
