import re
from html.parser import HTMLParser
from math import log2

import pyarrow as pa
import pytest

import recsys_spark
from tests.helpers import command, random_log, write_log

HOSTILE = "<script>alert(1)</script><img src=//example.com/x>"


@pytest.fixture(scope="module")
def by_hand(spark, tmp_path_factory):
    """a has 4 of the 5 users, b 3, c 2 and d 1. `popular` gives u1 [b, c], u2 [c, d] and the cold user [a, b]."""
    folder = tmp_path_factory.mktemp("by-hand")
    train = {"u1": "a", "u2": "ab", "u3": "abc", "u4": "abc", "u5": "d"}
    lines = [f"{user},{item},5\n" for user, items in train.items() for item in items]
    (folder / "train.csv").write_text("user,item,rating\n" + "".join(lines))
    # u1 repeats a; u2 wants an item that training never saw; u3 dislikes d, and so has nothing to predict.
    (folder / "test.csv").write_text("user,item,rating\nu1,c,5\nu1,a,5\nu2,new,4\nu3,d,1\ncold,a,4\n")
    (folder / "items.csv").write_text(f"item,title\na,Apples\nb,{HOSTILE}\nc,Cheese\nd,Dates\n")
    (folder / "<b>.toml").write_text('[model]\nname = "popular"\n[rules]\nblock = "%s"\n' % (folder / "block.csv"))
    (folder / "block.csv").write_text("item\nb\n")
    files = ("--input", folder / "train.csv", "--test", folder / "test.csv", "--report", folder / "report.html")
    models = ("--model", "popular", "--model", folder / "<b>.toml")
    outcome = command("evaluate", *files, *models, "--k", 2, "--json", items__path=folder / "items.csv")
    return outcome.json, (folder / "report.html").read_text()


def test_every_test_user_and_pair_is_accounted_for(by_hand):
    expected = {"users": 3, "cold_users": 1, "pairs": 3, "pairs_of_new_items": 1, "repeats_left_out": 1}
    assert {name: by_hand[0]["facts"][name] for name in expected} == expected


def test_the_figures_match_those_worked_by_hand(by_hand):
    popular = by_hand[0]["results"][0]
    bits = {item: log2(5 / users) for item, users in zip("abcd", (4, 3, 2, 1), strict=True)}
    assert {name: estimate["mean"] for name, estimate in popular["metrics"].items()} == pytest.approx(
        {
            "ndcg": (1 / log2(3) + 1) / 3,
            "recall": 2 / 3,
            "capped_recall": 2 / 3,
            "precision": 1 / 3,
            "map": 0.5,
            "mrr": 0.5,
            "hit_rate": 2 / 3,
            "coverage": 1,
            "novelty": sum(bits[item] for item in "bccdab") / 6,
            "popularity_bias": 1 / 6,
        }
    )
    assert (popular["known"]["recall"]["mean"], popular["cold"]["recall"]["mean"]) == (0.5, 1)


def test_a_settings_file_brings_its_own_rules(by_hand):
    metrics = by_hand[0]["results"][1]["metrics"]
    assert (metrics["mrr"]["mean"], metrics["coverage"]["mean"]) == pytest.approx((2 / 3, 0.75))


def test_the_report_is_self_contained_and_shows_item_text_as_text(by_hand):
    tags, attributes, texts = [], set(), []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attrs):
            tags.append(tag)
            attributes.update(name for name, _ in attrs)

        def handle_data(self, data):
            texts.append(data)

    Reader().feed(by_hand[1])
    assert HOSTILE in texts
    assert "✓ Cheese" in texts
    assert "<b>.toml" not in by_hand[1]
    assert not {"script", "img", "link"} & set(tags)
    assert not {"src", "href"} & attributes
    assert tags.count("svg") == 4


def test_held_out_users_are_scored_from_their_histories(spark):
    events = spark.createDataFrame(random_log(users=1500))
    found = recsys_spark.evaluate(events, {"ours": {"model.name": "multinomial"}, "floor": "popular"}, split="users")
    assert found.facts.cold_users < found.facts.users / 4
    assert found["ours"].known["ndcg"].mean > 1.3 * found["floor"].known["ndcg"].mean


def test_a_test_of_dislikes_alone_is_refused(spark):
    """By themselves, equal ratings would all count."""
    train = spark.createDataFrame(pa.table({"user": [1, 2], "item": [1, 2], "rating": [5, 4]}))
    test = spark.createDataFrame(pa.table({"user": [1], "item": [2], "rating": [1]}))
    with pytest.raises(recsys_spark.InputError, match="nothing to predict"):
        recsys_spark.evaluate(train, ["popular"], test=test)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model cosin", "Did you mean cosine"),
        ("--model missing.toml", "cannot be read"),
        ("--share 1", "evaluation.share"),
        ("--split random --cutoff 2026-01-01", "temporal"),
        ("--split random --test other.csv", "either"),
        ("--report no/such/folder.html", "cannot be written"),
        ("--model cosine --model strict.toml --set feedback.min_rating=3", r"differs .* feedback\.min_rating"),
    ],
)
def test_mistakes_are_refused(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "strict.toml").write_text("[feedback]\nmin_rating = 5\n")
    outcome = command("evaluate", "--input", write_log(tmp_path / "log.csv", {"u": "a"}), *arguments.split())
    assert outcome.status == 2
    assert re.search(message, outcome.err)


def test_multinomial_reaches_the_published_recall_of_ease_on_gowalla(datasets, spark):
    train, test = (spark.read.parquet(str(datasets / "gowalla" / f"{name}.parquet")) for name in ("train", "test"))
    found = recsys_spark.evaluate(train, ["multinomial"], test=test, k=20)
    assert found.facts.users == 29_858
    assert found["multinomial"].metrics["recall"].mean >= 0.1765
