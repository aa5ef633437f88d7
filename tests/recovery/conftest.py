import pytest

from tests.support.jobs import train, write_table

# Each makes about 700 iterations. Counting them, or Horn's rule, would make a round a single step.
LONG_ROUNDS = {"nn.passes": 700, "nn.batch.size": 56}
SINGLE_STEPS = {"iteration.count": 700, "stop.convergence.interval": 10_000}
PACES = {
    "lanes": LONG_ROUNDS,
    "single_steps": SINGLE_STEPS,
    "gradient_sum": SINGLE_STEPS | {"nn.strategy": "gradient_sum"},
}


@pytest.fixture(scope="session")
def job(request, tmp_path_factory):
    """A job in which both workers have work, and its fault-free model file.

    It has the default job's long rounds, unless a test names another of `PACES`.
    """
    folder = tmp_path_factory.mktemp("reference")
    write_table(folder / "table", rows=2000)
    settings = {
        "input.dir": folder / "table",
        "input.split.size": 9000,
        "worker.number": 2,
        "nn.lanes": 2,
        "nn.bags": 1,
        "stop.patience": 0,
        "nn.hidden.nodes": 8,
        "encode.numbers": "zscore",
    }
    settings |= PACES[pace := getattr(request, "param", "lanes")]
    record = train(folder / "model", settings).record
    assert record["recipe"]["longest_round"] == (32 if pace == "lanes" else 1)
    assert record["history"][-1][0] > 600, "the job could end before a test has hurt it"
    return settings, (folder / "model").read_bytes()


@pytest.fixture
def settings(job, zk, tmp_path):
    return job[0] | {"zk.servers": zk, "app.id": "job", "nn.output": tmp_path / "out/model"}


@pytest.fixture
def assert_unharmed(job, tmp_path):
    def verify():
        assert (tmp_path / "out/model").read_bytes() == job[1]
        assert [file.name for file in (tmp_path / "out").iterdir()] == ["model"]

    return verify
