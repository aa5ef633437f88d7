"""One default job under kills, freezes and cut links, beside the same job without them.

python -m bench.chaos [FAULTS]

Every role, ZooKeeper server and HDFS daemon has a host of its own, so it needs root.
"""

import logging
import random
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator

from bench.common import row, scratch
from bench.generated import write_parquet
from guagua_py import configure, run_job
from guagua_py.storage import Storage
from nn.training.application import NNApplication
from sandbox.cluster import cluster
from sandbox.faults import Fault, Faults, Outcome

ROWS = 240_000  # Enough for two lanes.
PASSES_PER_FAULT = 2
ROLES = ("master-1", "worker-1", "worker-2")
SESSION_SECONDS = 4
# One outage in 25 ends a session, and half of those last until a worker's lane has moved.
OUTAGES = [0.1, 0.2, 0.5, 1] * 12 + [SESSION_SECONDS + 2, SESSION_SECONDS + 8]


def drawn(count: int, servers: Iterable[str]) -> Iterator[Fault]:
    chance, hosts = random.Random(0), [*ROLES, *ROLES, *servers]
    for _ in range(count):
        kind = chance.choice(("kill", "kill", "freeze", "cut"))
        if kind == "kill":
            yield Fault(kind, chance.choice(ROLES))
        else:
            yield Fault(kind, chance.choice(hosts), chance.choice(OUTAGES))


def print_costs(outcomes: list[Outcome], usual_round: float) -> None:
    lost = defaultdict(list)
    for fault, seconds, rounds in outcomes:
        key = fault.kind, fault.host.rstrip("-012"), fault.seconds > SESSION_SECONDS
        lost[key].append(seconds - rounds * usual_round - fault.seconds)
    row("Fault", "Host", "Ends a session", "Times", "Seconds lost: mean", "Median", "Most")
    for key, values in sorted(lost.items()):
        figures = (f"{f(values):.2f}" for f in (statistics.mean, statistics.median, max))
        row(*key, len(values), *figures)


def main(count: int = 1000) -> None:
    logging.getLogger("guagua").setLevel(logging.ERROR)  # It would announce every restart.
    with scratch() as folder, cluster(folder) as hosts:
        job = write_parquet(folder / "table.parquet", ROWS, numbers=16) | hosts.settings
        job |= {"input.dir": hosts.upload(folder / "table.parquet"), "worker.number": 2}
        job |= {"nn.passes": PASSES_PER_FAULT * (count + 20), "stop.patience": 0}
        job |= {"zk.session.timeout": f"{SESSION_SECONDS}s"}

        def train(name: str, listener: Faults) -> bytes:
            settings = configure(NNApplication, job | {"nn.output": f"hdfs:///{name}"})
            return Storage(settings).read(run_job(NNApplication, settings, [listener]), 1 << 30)

        calm, chaos = Faults(hosts), Faults(hosts)
        with chaos.striking(drawn(count, hosts.servers)):
            model = train("chaos", chaos)
        is_same = train("calm", calm) == model
    last = max(calm.times)
    usual_round = (calm.times[last] - calm.times[5]) / (last - 5)
    print(f"A fault-free round takes {usual_round:.3f} s.")
    print_costs(chaos.outcomes, usual_round)
    wrong, unseen = sorted(chaos.errors - calm.errors), sorted(calm.times.keys() - chaos.times)
    print(f"After {count} faults the model file is {'the same' if is_same else 'ANOTHER'}.")
    print(f"Of {last} rounds, {len(wrong)} had another error, and {unseen} were not announced.")
    if wrong or not is_same:
        raise SystemExit(f"The job is not the fault-free one. The first wrong rounds: {wrong[:3]}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
