import pytest

from tests.support.clusters import spark_sandbox


@pytest.fixture(scope="package")
def standalone(tmp_path_factory):
    """Room for two executors of two cores."""
    cluster = spark_sandbox().Standalone(tmp_path_factory.mktemp("spark"), cores=4)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


@pytest.fixture
def on_standalone(standalone):
    return spark_sandbox().modest_properties() | {
        "spark.master": standalone.url,
        "spark.executor.cores": 2,
    }
