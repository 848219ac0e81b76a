import subprocess
import sys
from pathlib import Path

import pytest

from recsys_spark.settings.loading import read_given
from recsys_spark.settings.sections import resolve
from tests.helpers import command

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.nieghbours=5"], "Did you mean model.neighbours?"),
        (["k=5"], "Did you mean"),
        (["model.name=multinomal"], "Did you mean multinomial?"),
        (["model.gamma=0.5"], "a setting of bernoulli"),
        (["recommend.k=0"], "at least 1"),
        (["model.smoothing=-1"], "at least 0"),
        (["model.smoothing=nan"], "model.smoothing = nan"),
        (["model.prior=beta"], "'empirical-count'"),
        (["model.smoothing=0", "model.neighbours=all"], "−∞"),
        (["model.name=bernoulli", "model.gamma=0", "model.smoothing=0"], "every probability is 1"),
        (["model.name=bernoulli", "model.prior=beta"], "model.alpha"),
        (["rules.per_category=2"], "items.path"),
        (["items.path=s3a://key:hunter2@bucket/items"], "password or a token"),
        (["recommend.k"], "KEY=VALUE"),
    ],
)
def test_bad_settings_get_one_clear_message(tmp_path, overrides, message):
    outcome = command("run", "--input", "none", "--warehouse", tmp_path / "w", *[f"--set={one}" for one in overrides])
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert message in outcome.err
    assert "hunter2" not in outcome.err
    assert not (tmp_path / "w").exists()


def test_a_settings_error_loads_neither_spark_nor_numba():
    script = (
        "import sys; from recsys_spark.cli import main;"
        "status = main('run --input x --warehouse y --set recommend.k=0'.split());"
        "print(status, {'pyspark', 'numba'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "2 set()\n"


def test_overrides_take_toml_or_a_bare_word(tmp_path):
    file = tmp_path / "settings.toml"
    file.write_text('[model]\nname = "cosine"\n[feedback.events]\nview = 1\n[spark]\n"spark.ui.port" = 1\n')
    overrides = [
        "input.user=Order #",
        "input.placeholder_users=[0, 'guest']",
        "feedback.events={buy=2}",
        "spark.a.b=true",
    ]
    settings = resolve(read_given([file], overrides))
    assert (settings.model.name, settings.input.user) == ("cosine", "Order #")
    assert (settings.input.placeholder_users, settings.feedback.events) == (("0", "guest"), {"buy": 2})
    assert settings.spark == {"spark.ui.port": "1", "spark.a.b": "true"}
    assert "spark" not in settings.model_dump()


@pytest.mark.parametrize("file", sorted((ROOT / "conf").glob("*.toml")), ids=lambda file: file.name)
def test_example_settings_survive_being_stored(file):
    settings = resolve(read_given([file]))
    assert resolve(settings.model_dump(mode="json")).model_dump() == settings.model_dump()


def test_the_settings_page_is_current():
    page = subprocess.run([sys.executable, ROOT / "docs/make_settings.py"], capture_output=True, text=True, check=True)
    assert page.stdout == (ROOT / "docs/settings.md").read_text(), "run `make docs`"
