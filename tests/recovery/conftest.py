import pytest

from tests.support.jobs import train, write_table
from tests.support.services import use_cache_in


@pytest.fixture(scope="session")
def job(request, tmp_path_factory):
    """A job with all the state that a master can have, and its fault-free model file.

    Both workers have work, under the default strategy or the one that a test names.
    """
    folder = tmp_path_factory.mktemp("reference")
    write_table(folder / "table", rows=2000)
    settings = {
        "input.dir": folder / "table",
        "input.split.size": 9000,
        "worker.number": 2,
        "nn.lanes": 2,
        "iteration.count": 700,
        "stop.patience": 0,
        "stop.convergence.interval": 10_000,
        "nn.hidden.nodes": 8,
        "encode.numbers": "zscore",
    }
    if hasattr(request, "param"):
        settings["nn.strategy"] = request.param
    train(folder / "model", settings)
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


@pytest.fixture
def fresh_cache(tmp_path, monkeypatch):
    """A cache without the jobs of other tests."""
    return use_cache_in(tmp_path / "cache", monkeypatch)
