import numpy as np
import pyarrow as pa
import pytest
from pyspark.mllib.evaluation import RankingMetrics

from recsys_spark.evaluation.metrics import measure
from recsys_spark.evaluation.popularity import Popularity
from recsys_spark.evaluation.results import Sums

# name: (the list, the relevant items). Each is one trial with one user.
CASES = {
    "hit at 2": ([7, 1, 8], [1]),
    "hit at 3": ([7, 8, 1], [1]),
    "exactly the two": ([1, 2], [2, 1]),
    "more than fit": ([1, 2], [1, 2, 3, 4]),
    "miss": ([7], [1]),
}


def frames(spark, trials, seed=0):
    """`trials` holds a {user: (list, relevant)} for each trial. The rows of the lists are shuffled."""
    rows = [
        {"trial": trial, "user": user, "rank": rank, "item": item}
        for trial, users in enumerate(trials)
        for user, (listed, _) in users.items()
        for rank, item in enumerate(listed, 1)
    ]
    holdout = [{"user": user, "relevant": pair[1], "items": [0]} for users in trials for user, pair in users.items()]
    lists = pa.Table.from_pylist(rows).take(np.random.default_rng(seed).permutation(len(rows)))
    return spark.createDataFrame(lists), spark.createDataFrame(pa.Table.from_pylist(holdout))


@pytest.fixture(scope="module")
def value(spark):
    trials = [{user: case} for user, case in enumerate(CASES.values())]
    at = {k: measure(*frames(spark, trials, seed=k), k) for k in (2, 3, 10)}
    return lambda case, metric, k: at[k][list(CASES).index(case)][False][metric].over(1).mean


@pytest.mark.parametrize(
    ("case", "metric", "k", "expected"),
    [
        ("hit at 2", "ndcg", 2, 0.631),
        ("hit at 2", "ndcg", 3, 0.631),
        ("hit at 2", "ndcg", 10, 0.631),
        ("hit at 3", "recall", 2, 0),
        ("hit at 3", "recall", 3, 1),
        ("hit at 3", "mrr", 3, 1 / 3),
        ("hit at 3", "hit_rate", 3, 1),
        ("exactly the two", "ndcg", 10, 1),
        ("exactly the two", "precision", 10, 0.2),
        ("exactly the two", "hit_rate", 10, 1),
        ("more than fit", "recall", 2, 0.5),
        ("more than fit", "capped_recall", 2, 1),
        ("more than fit", "map", 2, 1),
        ("miss", "hit_rate", 10, 0),
    ],
)
def test_known_answers(value, case, metric, k, expected):
    assert value(case, metric, k) == pytest.approx(expected, abs=5e-4)


def test_a_user_with_no_list_scores_zero(spark):
    measured = measure(*frames(spark, [{0: ([1], [1]), 1: ([], [1])}]), 10)
    assert measured[0][False]["ndcg"].over(2).mean == 0.5


def test_agreement_with_spark(spark):
    rng, k = np.random.default_rng(0), 10
    users = {
        user: (rng.permutation(30)[: rng.integers(15)].tolist(), rng.permutation(30)[: rng.integers(1, 15)].tolist())
        for user in range(80)
    }
    ours = measure(*frames(spark, [users]), k)[0][False]
    theirs = RankingMetrics(spark.sparkContext.parallelize(list(users.values()), 1))
    expected = {
        "ndcg": theirs.ndcgAt(k),
        "recall": theirs.recallAt(k),
        "precision": theirs.precisionAt(k),
        "map": theirs.meanAveragePrecisionAt(k),
    }
    assert {name: ours[name].over(len(users)).mean for name in expected} == pytest.approx(expected)


def test_the_interval_counts_the_users_who_added_nothing():
    values = np.array([1, 0.5, 0.25, 0, 0])
    estimate = (Sums(1, 1, 1) + Sums(2, 0.75, 0.3125)).over(5)
    assert (estimate.mean, estimate.margin) == pytest.approx((0.35, 1.96 * values.std(ddof=1) / 5**0.5), rel=1e-4)
    assert Sums(1, 1, 1).over(1).margin is None


def test_popularity_bands():
    popularity = Popularity(pa.array(range(101)), np.arange(100, -1, -1), all_users=200)
    assert popularity.by_band(pa.array(range(102))).tolist() == [1, 9, 40, 50, 2]
    traits = popularity.traits().to_pydict()
    assert (traits["novelty"][0], traits["novelty"][50], sum(traits["popularity_bias"])) == (1, 2, 10)
