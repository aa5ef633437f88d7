import pytest

from tests.support.jobs import train
from tests.support.payments import QUICK, ROLES, payments, saved


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A folder with `model`, a `weak` one that lacks x, their rows, and `new.parquet`."""
    folder = tmp_path_factory.mktemp("review")
    settings = QUICK | ROLES | {"input.dir": saved(payments(8000), folder / "old.parquet")}
    train(folder / "model", settings | {"nn.bags": 2})
    train(folder / "weak", settings | {"input.features": "z,channel"})
    saved(payments(seed=1), folder / "new.parquet")
    return folder
