"""The five models, through `run` and the Python API."""

import math
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.spatial.distance import cdist

import recsys_spark
from recsys_spark.histories.build import write_histories
from recsys_spark.histories.log import Log
from recsys_spark.histories.settings import FeedbackSettings, HistorySettings
from recsys_spark.models.content import word2vec
from recsys_spark.models.content.embedding import sentences
from recsys_spark.models.training import Training
from recsys_spark.spark.settings import EngineSettings
from recsys_spark.spark.workspace import Workspace
from recsys_spark.verification.counts import Difference
from recsys_spark.verification.run import recompute
from recsys_spark.warehouse.store import Warehouse
from tests.helpers import command, read_lists, read_rows, run
from tests.shop import NEW, WORDLESS

# The items whose titles have the same repeated word.
LIKE_NEW = set(range(NEW % 7, NEW, 7))


def weights_of(summary):
    ids = np.asarray(pq.read_table(f"{summary['model']}/items")["item"])
    weights = pq.read_table(f"{summary['model']}/weights").to_pandas()
    return weights.assign(item=ids[weights["item"]], candidate=ids[weights["candidate"]])


def test_tf_idf_is_the_stated_formula(spark, tmp_path):
    events = spark.sql("SELECT * FROM VALUES (1, 'a'), (2, 'b') AS t(user, item)")
    items = spark.sql(
        "SELECT * FROM VALUES ('a', 'Pandemic, pandemic: the PANDEMIC naïve pandemic x_1 год'), ('b', 'the end') "
        "AS t(item, text)"
    )
    with recsys_spark.fit(events, {"model.name": "tfidf", "items.text": "text"}, items=items) as model:
        model.save(tmp_path / "model")
    first = pq.read_table(tmp_path / "model/vectors").to_pylist()[0]
    once = math.log(2) / 8
    assert dict(zip(first["words"], first["values"], strict=True)) == pytest.approx(
        {"pandemic": 0.5 * math.log(2), "the": 0, "naïve": once, "x_1": once, "год": once}
    )


def test_bag_of_words_by_minkowski_distance(spark, shop):
    settings = {"name": "bag-of-words", "metric": "minkowski", "p": 2.5, "neighbours": "all"}
    items = shop.items.drop(WORDLESS)
    counts = items["title"].str.findall(r"\w+").explode().str.get_dummies().groupby(level=0).sum()
    expected = (1 - np.eye(len(items))) / (1 + cdist(counts, counts, "minkowski", p=2.5))
    events, catalogue = (spark.read.parquet(str(shop.folder / f"{name}.parquet")) for name in ("log", "items"))
    with recsys_spark.fit(events, {"model": settings, "items.text": "title"}, items=catalogue) as model:
        found = model.weights().toPandas().pivot(index="item", columns="candidate", values="weight").fillna(0)
        nearest = model.alternatives(1).toPandas().sort_values("item")
    assert found.index.tolist() == found.columns.tolist() == items["item"].tolist()
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    np.testing.assert_allclose(nearest["score"], expected.max(axis=1), rtol=1e-6)


def test_text_neighbours_share_words_and_need_no_users(published):
    similar = read_lists(published("tfidf")["similar_items"], "item", "similar")
    assert WORDLESS not in similar and not any(WORDLESS in others for others in similar.values())
    assert len(similar[NEW]) == 6 and set(similar[NEW][:5]) == LIKE_NEW


def test_hybrid_recommends_a_new_item_and_hides_the_pairs_of_few_users(published, shop):
    summary = published("hybrid")
    takers = [user for user, items in read_lists(summary["recommendations"]).items() if NEW in items]
    assert takers and all(shop.histories()[user] & LIKE_NEW for user in takers)
    assert {1, 2} & set(weights_of(summary)["users"])
    shown = {row["users"] for row in read_rows(summary["similar_items"], "item")}
    assert min(shown) >= 3


def test_word2vec_finds_the_tastes_and_shows_only_pairs_of_enough_users(published, shop):
    summary, histories = published("word2vec"), shop.histories().values()
    weights = weights_of(summary)
    assert (weights["item"] % 4 == weights["candidate"] % 4).mean() > 0.5
    shared = [
        sum({j, i} <= held for held in histories) for j, i in zip(weights["item"], weights["candidate"], strict=True)
    ]
    assert weights["users"].tolist() == [count or -1 for count in shared] and 0 in shared
    assert min(row["users"] for row in read_rows(summary["similar_items"], "item")) >= 3


def test_sentences_are_in_time_order(spark, shop, tmp_path):
    workspace, histories = Workspace(spark, EngineSettings(), str(tmp_path / "temp")), str(tmp_path / "histories")
    log = Log.of(spark.read.parquet(str(shop.folder / "log.parquet")))
    write_histories(workspace, log, FeedbackSettings(), HistorySettings(), histories)
    found = sentences(Training(workspace, histories, lambda: log, None), pa.array(range(50)), 0).collect()
    in_order = shop.events.sort_values("timestamp").groupby("user")["item"].unique()
    assert sorted(list(map(int, row.words)) for row in found) == sorted(list(one) for one in in_order if len(one) > 1)


def test_cbow_finds_the_tastes(spark, shop, tmp_path):
    pytest.importorskip("gensim")
    settings = {"method": "cbow", "dimensions": 8, "epochs": 100, "neighbours": 6, "metric": "manhattan"}
    overrides = {f"model__{key}": value for key, value in settings.items()}
    weights = weights_of(run(shop.folder / "log.parquet", tmp_path, model__name="word2vec", **overrides).json)
    assert (weights["item"] % 4 == weights["candidate"] % 4).mean() > 0.5


def test_cbow_without_gensim_names_the_extra(monkeypatch):
    monkeypatch.setattr(word2vec, "find_spec", lambda _name: None)
    with pytest.raises(recsys_spark.InputError, match="needs gensim"):
        word2vec.Word2Vec(method="cbow").fit(None, "unused")


def test_user_knn_sums_the_similarities_of_the_nearest_users(published, shop):
    summary, histories = published("user-knn"), shop.histories()
    holders = shop.events.groupby("item")["user"].nunique()
    telling = {user: {item for item in held if holders[item] <= 40} for user, held in histories.items()}
    assert telling != histories
    peers = pq.read_table(summary["similar_users"]).to_pandas().sort_values(["user", "rank"])
    for user, rows in peers.groupby("user"):
        own = telling[user]
        cosines = {v: len(own & held) / math.sqrt(len(own) * len(held)) for v, held in telling.items() if own & held}
        del cosines[user]
        expected = sorted(cosines, key=lambda v: (-round(cosines[v], 9), -len(histories[v]), v))[:7]
        assert rows["similar_user"].tolist() == expected
    personal = [row for row in read_rows(summary["recommendations"]) if row["source"] == "personal"]
    assert len(personal) > 1000
    for row in personal[::20]:
        near = peers[peers["user"] == row["user"]]
        has_it = [row["item"] in histories[v] for v in near["similar_user"]]
        assert row["score"] == pytest.approx(near["score"][has_it].sum(), rel=1e-5)


def test_user_knn_compares_new_events_with_the_fitted_users(spark, shop, published):
    events = spark.read.parquet(str(shop.folder / "log.parquet"))
    settings = {"model": {"name": "user-knn", "neighbours": 7, "max_item_users": 40}}
    with recsys_spark.fit(events, settings) as model:
        listed = model.recommend(events.where("user = 3")).orderBy("rank").collect()
        twin = model.similar_users(events.where("user = 999").withColumn("user", events.user + 1)).collect()
    assert [row.item for row in listed] == read_lists(published("user-knn")["recommendations"])[3]
    assert [tuple(row) for row in twin] == [(1000, 1, 999, 1.0)]


def test_user_knn_leaves_nothing_of_a_forgotten_user(spark, published, tmp_path):
    warehouse = shutil.copytree(published("user-knn")["warehouse"], tmp_path / "warehouse")
    user = read_rows(published("user-knn")["similar_users"])[0]["similar_user"]
    assert command("forget", "--warehouse", warehouse, "--user", user).status == 0
    after = command("status", "--warehouse", warehouse, "--json").json
    assert {path.name for path in Path(after["model"]).iterdir()} == {"items", "weights", "model.json"}
    assert not len(pq.read_table(f"{after['model']}/weights"))
    for file in warehouse.rglob("*.parquet"):
        table = pq.read_table(file)
        assert "keys" not in table.column_names
        assert all(user not in table[name].to_pylist() for name in {"user", "similar_user"} & set(table.column_names))
    assert command("verify", "--warehouse", warehouse).status == 0


@pytest.mark.parametrize("fault", ["scaled", "dropped"])
@pytest.mark.parametrize("name", ["tfidf", "word2vec", "hybrid", "user-knn"])
def test_verifying_recomputes_the_neighbours(published, tmp_path, monkeypatch, name, fault):
    warehouse = Warehouse(shutil.copytree(published(name)["warehouse"], tmp_path / "warehouse"))
    stored = warehouse.run()
    assert recompute(None, warehouse, stored, 200, 1).users == 200
    folder, table, value = (
        (stored.lists, "similar_users", "score") if name == "user-knn" else (stored.model, "weights", "weight")
    )
    for file in Path(warehouse.table(folder, table)).glob("*.parquet"):
        rows = pq.read_table(file).to_pandas()
        rows = rows.assign(**{value: rows[value] * np.float32(1.001)}) if fault == "scaled" else rows.iloc[::2]
        rows.to_parquet(file, index=False)
    # The lists would give the change away first.
    monkeypatch.setattr("recsys_spark.verification.lists._fault", lambda *_: None)
    with pytest.raises(Difference, match="differ from the formula"):
        recompute(None, warehouse, stored, 200, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model__name": "hybrid"}, "items.text"),
        ({"model__name": "word2vec", "model__metric": "minkowski", "model__p": 0.5}, "model.p"),
        ({"model__name": "word2vec", "model__p": 4}, "minkowski"),
        ({"similar__related_across_categories": "true"}, "input.basket"),
    ],
)
def test_bad_settings_are_refused(shop, tmp_path, settings, message):
    outcome = run(shop.folder / "log.parquet", tmp_path, **settings)
    assert outcome.status == 2 and message in outcome.err
