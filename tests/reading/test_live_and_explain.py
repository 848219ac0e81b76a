"""Live scoring and explanations, both held against the stored lists."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

from recsys_spark import InputError, LiveScorer
from recsys_spark.verification.run import requests_of
from recsys_spark.warehouse.store import Warehouse
from tests.helpers import command, read_lists, read_rows
from tests.shop import SOLD_OUT


def explain(summary, user, *arguments):
    return command("explain", "--warehouse", summary["warehouse"], "--user", user, *arguments)


@pytest.mark.parametrize("name", ["shop", "unpruned", "hybrid", "word2vec"])
def test_live_lists_equal_the_batch_lists_from_many_threads(published, name):
    summary = published(name)
    scorer, warehouse = LiveScorer(summary["warehouse"]), Warehouse(summary["warehouse"])
    requests = pq.read_table(requests_of(warehouse, warehouse.run())).sort_by("user").to_pylist()

    def rows(request):
        listed = scorer.recommend(request["items"], weights=request["weights"] or None, segment=request["segment"])
        return [{"user": request["user"], "rank": rank, **one._asdict()} for rank, one in enumerate(listed, 1)]

    with ThreadPoolExecutor(8) as pool:
        found = [row for part in pool.map(rows, requests * 5) for row in part]
    assert found == read_rows(summary["recommendations"]) * 5


def test_live_histories_may_be_untidy_and_the_warehouse_may_go(published, tmp_path):
    summary = published("hybrid")
    scorer = LiveScorer(shutil.copytree(summary["warehouse"], tmp_path / "copy"), summary["run_id"])
    shutil.rmtree(tmp_path / "copy")
    listed = scorer.recommend([1, 2], 6)
    assert scorer.recommend(["2", "1.0", 1, "unknown"], 6) == listed
    assert scorer.recommend([1, 2], 5, exclude=[listed[0].item]) == listed[1:]
    assert len(scorer.recommend([1], 1000)) == 41 - 1 - len(SOLD_OUT)
    assert {one.source for one in scorer.recommend(["unknown"])} == {"fallback"}
    for bad in ({"k": 0}, {"k": 2.5}, {"weights": [1]}, {"weights": [1, float("nan")]}, {"exclude": "12"}):
        with pytest.raises(InputError):
            scorer.recommend([1, 2], **bad)


def test_live_scoring_and_explaining_import_no_spark(published, shop):
    summary = published("hybrid")
    script = (
        "import sys; sys.modules['pyspark'] = None\n"
        "import recsys_spark, recsys_spark.cli\n"
        f"print([one.item for one in recsys_spark.LiveScorer(sys.argv[1]).recommend({sorted(shop.histories()[3])})])\n"
        "sys.exit(recsys_spark.cli.main(['explain', '--warehouse', sys.argv[1], '--user', '3']))"
    )
    done = subprocess.run([sys.executable, "-c", script, summary["warehouse"]], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[0]) == read_lists(summary["recommendations"])[3]


@pytest.mark.parametrize("name", ["shop", "unpruned", "hybrid", "tfidf", "word2vec"])
def test_explanations_add_up_to_the_stored_scores(published, name):
    summary = published(name)
    stored = read_rows(summary["recommendations"])
    for user in (0, 3, 17, *((1000, 1001) if name == "shop" else ())):
        explained = explain(summary, user, "--json").json["recommendations"]
        sums = [row["background"] + sum(cause["contribution"] for cause in row["because"]) for row in explained]
        assert sums == pytest.approx([row["score"] for row in stored if row["user"] == user], rel=1e-6)
        assert sums == pytest.approx([row["total"] for row in explained])


def test_an_explanation_has_pair_counts_and_titles(published, shop):
    summary, histories = published("shop"), shop.histories()
    item = read_lists(summary["recommendations"])[3][0]
    (row,) = explain(summary, 3, "--item", item, "--json").json["recommendations"]
    assert row["rank"] == 1 and row["because"]
    for cause in row["because"]:
        assert cause["item"] in histories[3] and cause["title"] == shop.items["title"][cause["item"]]
        assert cause["users"] == sum({item, cause["item"]} <= held for held in histories.values())
    assert row["because"][0]["title"] in explain(summary, 3).out
    assert "segment FR" in explain(summary, 1000).out
    assert explain(summary, 3, "--item", SOLD_OUT[0]).out.startswith("Not in the list")


def test_what_cannot_be_explained_or_scored_live_is_refused(published):
    for outcome, message in (
        (explain(published("shop"), "nobody"), "no user nobody"),
        (explain(published("shop"), 3, "--item", "nothing"), "no item nothing"),
        (explain(published("user-knn"), 3), "similar_users"),
    ):
        assert outcome.status == 2 and message in outcome.err
    with pytest.raises(InputError, match="cannot score live"):
        LiveScorer(published("user-knn")["warehouse"])
