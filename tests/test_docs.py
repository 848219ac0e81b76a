"""The commands and the code in the docs, run as they are written."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from recsys_spark.outputs.registry import OUTPUTS
from tests.helpers import command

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
