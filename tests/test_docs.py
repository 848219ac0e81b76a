"""The commands and the code in the docs, run as they are written."""

import doctest
import importlib
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

import recsys_spark
from recsys_spark.outputs.registry import OUTPUTS
from tests.helpers import command, random_log

DOCS = Path(__file__).parents[1] / "docs"


def code_blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
def test_the_walk_from_online_retails_raw_files(spark, datasets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("online-retail").symlink_to(datasets / "online-retail")
    names, printed = {}, {}
    for language, code in code_blocks("shop.md"):
        if language == "toml":
            Path("shop.toml").write_text(code)
        elif language == "python":
            exec(code, names)
        else:
            for program, *arguments in map(shlex.split, code.splitlines()):
                outcome = command(*arguments)
                assert (program, outcome.status) == ("recsys-spark", 0), outcome.err
                printed[arguments[0]] = outcome.out

    tables = {name: pd.read_csv(f"{name}.csv", dtype=str) for name in OUTPUTS}
    assert min(map(len, tables.values())) > 100
    titles = pd.read_parquet("online-retail/items.parquet").set_index("item")["title"]
    for name in ("similar_items", "alternatives", "related_items"):
        assert "TEACUP" in titles[tables[name].query("item == '22699' and rank == '1'")["similar"].item()]
    assert any("TEACUP" in titles[one.item] for one in names["listed"])
    assert {"France", "Germany"} <= set(tables["popular_items"]["segment"])
    assert printed["explain"].count(" score\n") == 10


def test_the_python_page(spark, shop, published, tmp_path, monkeypatch, capsys):
    warehouse = published("shop")["warehouse"]
    monkeypatch.chdir(tmp_path)
    Path("warehouse").symlink_to(warehouse)
    names = {"spark": spark, "events": spark.read.parquet(str(shop.folder / "log.parquet"))}
    names["items"] = spark.read.parquet(str(shop.folder / "items.parquet"))
    for _, code in code_blocks("python.md"):
        exec(code, names)
    first, again = (names[name].sort_values(["user", "rank"], ignore_index=True) for name in ("lists", "again"))
    assert first.equals(again) and len(first) == 5 * len(shop.histories())
    assert names["alternatives"]["rank"].max() == 3
    assert len(capsys.readouterr().out.splitlines()) == 5


def test_the_examples_in_docstrings(spark, tmp_path):
    with recsys_spark.fit(pd.DataFrame({"user": ["ann", "ann"], "item": ["tea", "pot"]})) as model:
        model.save(tmp_path / "model")
    names = {"pd": pd, "spark": spark, "events": random_log(), "saved_model": tmp_path / "model"}
    files = [file for file in (DOCS.parent / "recsys_spark").rglob("*.py") if " >>> " in file.read_text()]
    assert len(files) > 5
    for file in files:
        module = importlib.import_module(".".join(file.relative_to(DOCS.parent).with_suffix("").parts))
        outcome = doctest.testmod(module, extraglobs=names)
        assert outcome.attempted and not outcome.failed, file


def test_the_readme_shows_what_the_demo_prints(spark):
    printed = command("demo").out.splitlines()
    (shown,) = (text.splitlines() for language, text in code_blocks("../README.md") if language == "text")
    assert len(shown) > 10 and [line for line in shown if line not in printed] == []
