import os
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from recsys_spark.spark.session import current_session, request_properties
from tests.nights import Site

pytest_plugins = ["tests.shop"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark():
    request_properties(
        {
            "spark.master": "local[2]",
            "spark.driver.memory": "3g",
            "spark.sql.shuffle.partitions": "2",
            # Tiny inputs never repay the optimising compiler.
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m",
        }
    )
    session = current_session()
    session.sparkContext.setLogLevel("OFF")
    return session


@pytest.fixture(scope="session")
def datasets():
    folder = os.environ.get("RECSYS_DATASETS")
    if not folder:
        pytest.skip("set RECSYS_DATASETS to the folder of public data sets")
    return Path(folder).resolve()


@pytest.fixture
def site(spark, tmp_path):
    return Site(tmp_path)


@pytest.fixture
def remote(spark, tmp_path):
    """`tmp_path`, through one of Hadoop's file systems."""
    name = uuid.uuid4().hex
    spark.conf.set(f"fs.viewfs.mounttable.{name}.link./data", f"file://{tmp_path}")
    yield f"viewfs://{name}/data"
    spark.conf.unset(f"fs.viewfs.mounttable.{name}.link./data")
