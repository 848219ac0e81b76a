import numpy as np
import pyarrow as pa
import pytest
from chispa import assert_df_equality

from recsys_spark import fit
from recsys_spark.models.fitted import Fitted
from recsys_spark.models.training import Training
from recsys_spark.outputs.recommending import Recommending
from recsys_spark.outputs.registry import write_output
from recsys_spark.settings.sections import resolve
from recsys_spark.spark.frames import read_frame
from recsys_spark.spark.settings import EngineSettings
from recsys_spark.spark.workspace import Workspace
from recsys_spark.verification.models import check_model
from recsys_spark.work_folder import WorkFolder
from tests.dense import Dense
from tests.helpers import random_log, read_rows

LOG = random_log()
PRIORS = [{"prior": prior, "smoothing": 1.5} for prior in ("uniform", "empirical", "empirical-count")]
BETA = {"prior": "beta", "alpha": 1.5, "beta": 4}
HISTORY = {"popularity_weight": 0.2, "popularity_scale": "history"}
ON_BOTH_PLANS = [
    *({"name": "multinomial", "neighbours": size, **prior} for prior in PRIORS for size in (5, "all")),
    *({"name": "bernoulli", "neighbours": size, "gamma": 0.4, **p} for p in [*PRIORS, BETA] for size in (5, "all")),
    {"name": "bernoulli", "neighbours": "all", "log_odds": True, "score_gamma": 0.3, **HISTORY},
    {"name": "basic-bayes", "neighbours": 7, **HISTORY},
    {"name": "heuristic", "neighbours": 6, "candidate_exponent": 0.2, "history_exponent": 0.9, "shrink": 3},
    {"name": "conditional", "neighbours": 4},
    {"name": "popular"},
    {"name": "ease", "l2": 5},
    {"name": "sparse-ease", "neighbours": 6, "row_width": 9, "exact_items": 10, "l2": 8, "l2_exponent": 0.5},
]
# These differ from the above only in arithmetic that both plans share.
ON_BLOCK = [
    *({"name": name} for name in ("multinomial", "bernoulli", "basic-bayes", "cosine", "sparse-ease")),
    {"name": "multinomial", "neighbours": 3, "smoothing": 0, "history_damping": 0, "popularity_weight": 0},
    {"name": "multinomial", "neighbours": "all", "history_damping": 0.5, **HISTORY},
    {"name": "basic-bayes", "neighbours": "all", "history_damping": 0, "popularity_weight": 1, **PRIORS[0]},
    {"name": "bernoulli", "neighbours": "all", "gamma": 0, "score_gamma": 1, **PRIORS[1]},
    *({"name": "bernoulli", "neighbours": n, "log_odds": True, **p} for p in [*PRIORS, BETA] for n in (5, "all")),
    {"name": "cosine", "neighbours": 3, "history_damping": 1, "popularity_weight": 0.05},
    {"name": "ease", "l2": 20, "history_damping": 0.5},
]


@pytest.fixture(scope="module")
def trainings(spark):
    work_folder, settings = WorkFolder(spark, None), resolve({})
    with work_folder.workspace(settings) as workspace:
        prepared = work_folder.prepare(workspace, work_folder.read(spark.createDataFrame(LOG), settings), settings)
    engines = {"block": {}, "join": {"plan": "join"}, "cramped": {"memory_mb": 0.001}}
    yield {
        name: Training(
            Workspace(spark, EngineSettings(**engine), work_folder.new_path()), prepared.histories, None, None
        )
        for name, engine in engines.items()
    }
    work_folder.close()


def fit_and_score(training, folder, settings):
    fitted = Fitted.fit(settings.model, training, f"{folder}/model")
    recommending = Recommending(training.workspace, settings, fitted, None, None)
    recommending.write_fallback(training.histories, f"{folder}/fallback")
    recommending.write_requests(training.histories, f"{folder}/requests")
    write_output("recommendations", recommending, f"{folder}/lists")
    return fitted, recommending


@pytest.mark.parametrize(
    ("plan", "model"),
    [*(("block", model) for model in ON_BOTH_PLANS + ON_BLOCK), *(("join", model) for model in ON_BOTH_PLANS)],
    ids=lambda value: value if isinstance(value, str) else "-".join(map(str, value.values())),
)
def test_lists_equal_the_dense_reference(trainings, tmp_path, plan, model):
    settings = resolve({"model": model, "recommend.k": 12})
    fitted, _ = fit_and_score(trainings[plan], tmp_path, settings)
    Dense(LOG, settings.model).assert_lists(read_rows(tmp_path / "lists"), 12)
    check_model(None, fitted, trainings[plan].histories, np.arange(len(fitted.ids)), np.arange(len(fitted.ids)))


def test_an_item_is_no_evidence_for_itself(trainings, tmp_path):
    settings = resolve({"model": {"name": "bernoulli", "neighbours": "all"}, "rules.repeats": True})
    fit_and_score(trainings["block"], tmp_path, settings)
    Dense(LOG, settings.model).assert_lists(read_rows(tmp_path / "lists"), 10, repeats=True)


@pytest.mark.parametrize("other", ["join", "cramped"])
def test_plans_and_budgets_give_the_same_tables(spark, trainings, tmp_path, other):
    settings = resolve({"model.neighbours": 8, "similar.min_users": 2})
    for name in ("block", other):
        _, recommending = fit_and_score(trainings[name], tmp_path / name, settings)
        write_output("similar_items", recommending, f"{tmp_path}/{name}/similar")
    for table in ("model/weights", "lists", "similar"):
        left, right = (read_frame(spark, f"{tmp_path}/{name}/{table}") for name in ("block", other))
        assert not left.isEmpty()
        assert_df_equality(left, right, ignore_row_order=True, ignore_nullable=True)
    assert not trainings["cramped"].counter.fits_budget


@pytest.mark.parametrize("plan", ["block", "join"])
def test_partitioning_and_row_order_change_nothing(spark, plan):
    shuffled = LOG.take(np.random.default_rng(1).permutation(len(LOG)))
    settings = {"engine.plan": plan, "model.neighbours": 4, "history.max_items": 5}
    frames = spark.createDataFrame(LOG).coalesce(1), spark.createDataFrame(shuffled).repartition(7)
    assert_df_equality(*(fit(frame, settings).recommend() for frame in frames), ignore_row_order=True)


def test_an_item_that_everyone_has_keeps_scores_finite(spark):
    users = np.unique(LOG["user"])
    log = pa.concat_tables([LOG, pa.table({"user": users, "item": np.full(len(users), 99)})])
    settings = {"name": "bernoulli", "neighbours": "all", "log_odds": True, "popularity_weight": 1}
    model = fit(spark.createDataFrame(log), {"model": settings})
    rows = model.recommend().orderBy("user", "rank").toArrow().to_pylist()
    Dense(log, model.settings.model).assert_lists(rows, 10)
