"""The main suite's services, and the device that these tests run on."""

import pytest
import torch  # noqa: F401 (It must come before pyarrow, which would load an older C++ library.)

from tests.conftest import (  # noqa: F401
    private_cache,
    pytest_terminal_summary,
    zk,
    zookeeper_server,
)


def pytest_addoption(parser):
    parser.addoption("--device", choices=("cpu", "cuda"), default="cpu")


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")
