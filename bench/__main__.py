"""Races us against our peers on the same rows, network and cores, and prints one table."""

import argparse
import compileall
import importlib
import os

os.environ["POLARS_MAX_THREADS"] = "1"  # For every side. It must precede the import.

from bench import machine
from bench.common import ROOT, row
from bench.race import HEADINGS, require

RACES = ("default", "identifiers", "kernel", "rounds", "million", "letter", "scoring")
LONG_RACES = ("transactions", "links")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    add = parser.add_argument
    add(
        "races",
        nargs="*",
        metavar="RACE",
        help=f"{', '.join(RACES)}; all by default. Or {', '.join(LONG_RACES)}",
    )
    add("--repeats", type=positive, default=5, metavar="N", help="each side's turns (5)")
    add("--torch", metavar="PYTHON", help="the Python of an environment with PyTorch and polars")
    add("--rows", type=positive, default=10**6, metavar="N", help="scales the made-up tables")
    add("--kernel", choices=("auto", "avx2"), default="auto", help="ours, in the race `kernel`")
    options = parser.parse_args()
    if unknown := set(options.races) - {*RACES, *LONG_RACES}:
        parser.error(f"there is no race {min(unknown)}; choose from {', '.join(RACES)}")
    return options


def main() -> None:
    options = parse()
    # Two workers run, so no side may spread over more cores than two.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    races = [importlib.import_module(f"bench.races.{name}") for name in options.races or RACES]
    peers = {peer for race in races for peer in race.PEERS}
    versions = require(peers, options.torch)
    for package in ("guagua_py", "nn"):  # pip has done so for the peers.
        compileall.compile_dir(ROOT / package, quiet=1)
    machine.describe()
    we_are_held_back = options.kernel == "avx2" and options.races == ["kernel"]
    if not we_are_held_back:
        machine.require_free_openblas()
    if "torch" in peers:
        machine.require_fast_pytorch(options.torch)
    print(f"Peers: {versions}. Figures are the median (least-most) of {options.repeats} turns.\n")
    row(*HEADINGS)
    row(*["---"] * len(HEADINGS))
    for race in races:
        for result in race.race(options):
            row(*result.cells())


if __name__ == "__main__":
    main()
