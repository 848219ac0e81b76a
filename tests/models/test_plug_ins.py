"""The model of docs/own-model.md, installed as a package would be."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from recsys_spark import InputError
from recsys_spark.settings.sections import resolve
from tests.helpers import random_log

SOURCE = re.search(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/own-model.md").read_text(), re.S)[1]


@pytest.fixture
def install(tmp_path, monkeypatch):
    def write(source):
        (tmp_path / "shop_models.py").write_text(source)
        (tmp_path / "shop_models-1.dist-info").mkdir()
        (tmp_path / "shop_models-1.dist-info/METADATA").write_text("Name: shop_models\nVersion: 1\n")
        entry = "[recsys_spark.models]\njaccard = shop_models:Jaccard\n"
        (tmp_path / "shop_models-1.dist-info/entry_points.txt").write_text(entry)
        monkeypatch.syspath_prepend(tmp_path)

    yield write
    sys.modules.pop("shop_models", None)


@pytest.fixture
def log(tmp_path):
    pq.write_table(random_log(), tmp_path / "log.parquet")
    return tmp_path / "log.parquet"


def recsys_spark(folder, *arguments):
    """In a process of its own, whose workers start after the package is installed."""
    environment = os.environ | {"PYTHONPATH": str(folder)}
    command = [sys.executable, "-m", "recsys_spark", *map(str, arguments)]
    return subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
def test_a_plug_in_runs_passes_the_gate_and_is_tuned(install, log, tmp_path):
    install(SOURCE)
    settings = ("--set=model.name=jaccard", "--set=model.shrink=2", "--set=model.neighbours=5")
    ran = recsys_spark(tmp_path, "run", "--input", log, "--warehouse", "w", "--json", *settings)
    assert ran.returncode == 0 and json.loads(ran.stdout)["status"] == "published", ran.stderr
    tuned = recsys_spark(tmp_path, "tune", "--input", log, "--model=jaccard", "--trials=2", "--output=tuned.toml")
    assert tuned.returncode == 0, tuned.stderr
    assert 'name = "jaccard"' in (tmp_path / "tuned.toml").read_text()


@pytest.mark.slow
def test_a_plug_in_that_differs_from_its_formula_is_not_published(install, log, tmp_path):
    install(SOURCE.replace("j.n + i.n - c", "j.n + i.n"))
    ran = recsys_spark(tmp_path, "run", "--input", log, "--warehouse", "w", "--set=model.name=jaccard")
    assert ran.returncode == 3 and "differ from the formula" in ran.stdout + ran.stderr


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (SOURCE.replace("def check", "def other"), "needs a method `check`"),
        (SOURCE.replace('"jaccard"', '"dice"'), "whose `name` is 'jaccard'"),
        ("import missing_package", "cannot be loaded from shop_models:Jaccard"),
    ],
    ids=["no check", "another name", "import error"],
)
def test_a_broken_plug_in_is_named_and_stops_no_other_model(install, source, message):
    install(source)
    assert resolve({"model.name": "cosine"}).model.name == "cosine"
    with pytest.raises(InputError, match=message):
        resolve({"model.name": "jaccard"})
