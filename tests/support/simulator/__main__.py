"""python -m tests.support.simulator FIRST_SEED COUNT

Deals the seeds to the scenarios in turn, on every core that this process may use.
"""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from guagua_py.keys import CORES
from tests.support.simulator import run_seeds

if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    seeds, seen = range(first, first + count), Counter()
    batches = [seeds[start : start + 1000] for start in range(0, count, 1000)]
    with ProcessPoolExecutor(CORES) as pool:
        for batch, found in zip(batches, pool.map(run_seeds, batches), strict=True):
            seen += found
            print(f"{batch.stop - first} seeds kept every promise", flush=True)
    for event, runs in sorted(seen.items()):
        print(f"{event}: {runs} runs")
