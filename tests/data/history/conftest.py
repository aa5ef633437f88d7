import pytest

from tests.support.cards import SETTINGS, cards
from tests.support.jobs import train


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """A folder with all `events`, the `earlier` and `later` ones, and a `model` of the earlier."""
    folder, events = tmp_path_factory.mktemp("history"), cards()
    events.to_parquet(folder / "events.parquet", index=False)
    events[events.ts < "2024-04-01"].to_parquet(folder / "earlier.parquet", index=False)
    events[events.ts >= "2024-04-01"].to_parquet(folder / "later.parquet", index=False)
    settings = SETTINGS | {"input.dir": folder / "events.parquet"}
    return folder, events, settings, train(folder / "model", settings)
