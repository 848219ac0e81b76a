import pyarrow.parquet as pq
import pytest

from recsys_spark.evaluation.results import Estimate
from recsys_spark.evaluation.search import SettingsSearch
from recsys_spark.evaluation.tuning import Trial, Tuned
from recsys_spark.models.base import space_of
from recsys_spark.models.registry import MODELS
from recsys_spark.models.search_space import Times, axis
from recsys_spark.settings.loading import read_given
from recsys_spark.settings.sections import resolve
from tests.helpers import command, random_log


def exhaust(axes, score, allowed=lambda point: True):
    def identify(point):
        return (point.get("x", 0), point.get("y", 0)) if allowed(point) else None

    search, tried = SettingsSearch(axes, identify, seed=1), []
    while points := search.propose(4):
        for point in points:
            search.record(point, score(*identify(point)))
        tried += map(identify, points)
    return tried


def test_a_search_starts_at_the_defaults_climbs_and_never_repeats():
    tried = exhaust([axis("x", range(5)), axis("y", range(5))], lambda x, y: -abs(x - 3) - abs(y - 2))
    assert tried[0] == (0, 0)
    assert (3, 2) in tried[:9]
    assert len(tried) == len(set(tried)) == 25


def test_a_search_skips_invalid_points():
    assert exhaust([axis("x", range(3))], lambda x, y: x, lambda point: point.get("x") != 1) == [(0, 0), (2, 0)]


@pytest.mark.parametrize("name", MODELS)
def test_every_value_in_a_space_is_a_valid_setting(name):
    points = [point for line in space_of(MODELS[name], [], None) for point in line if point]
    assert points
    for point in points:
        MODELS[name](**{key: "auto" if isinstance(value, Times) else value for key, value in point.items()})


def test_given_settings_are_not_searched():
    searched = {key for line in space_of(MODELS["sparse-ease"], ["l2"], None) for point in line for key in point}
    assert "l2" not in searched
    assert {"l2_exponent", "rarity_exponent"} <= searched


def test_the_file_keeps_the_given_settings_but_not_those_of_spark(tmp_path):
    given = {"feedback.events.buy": 2, "recommend.k": 5, "model.smoothing": 3, "spark.fs.secret.key": "hidden"}
    trials = [Trial(number, {"name": name}, Estimate(0.5), 0) for number, name in ((1, "cosine"), (2, "ease"))]
    (tmp_path / "tuned.toml").write_text(Tuned(None, "ndcg", trials, given).as_toml())
    assert read_given([tmp_path / "tuned.toml"]) == {"feedback.events.buy": 2, "recommend.k": 5, "model.name": "cosine"}


def test_tuning_across_models_writes_the_winner(spark, tmp_path):
    pq.write_table(random_log(users=1500), tmp_path / "log.parquet")
    files = "--input", tmp_path / "log.parquet", "--output", tmp_path / "tuned.toml"
    models = "--model", "popular", "--model", "multinomial"
    tuned = command("tune", *files, *models, "--trials", 6, "--sample", 300, "--json").json
    trials = tuned["trials"]
    assert [trial["model"] for trial in trials[:2]] == [{"name": "popular"}, {"name": "multinomial"}]
    assert (len(trials), tuned["facts"]["users"]) == (6, 300)
    assert trials[5]["model"]["smoothing"] == pytest.approx(4 * trials[4]["model"]["smoothing"], rel=1e-3)
    best = max(trials, key=lambda trial: trial["score"]["mean"])["model"]
    assert best["name"] == "multinomial"
    assert resolve(read_given([tmp_path / "tuned.toml"])).model == MODELS["multinomial"](**best)
    assert "--overwrite" in command("tune", *files).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--search smoothing=1,-1", "model.smoothing = -1"),
        ("--search l2=1", "not of multinomial"),
        ("--search smoothing", "KEY=A,B"),
        ("--model cosine --model ease --trials 1", "at least 2"),
    ],
)
def test_mistakes_are_refused_before_the_input_is_read(tmp_path, arguments, message):
    outcome = command("tune", "--input", "absent.csv", "--output", tmp_path / "tuned.toml", *arguments.split())
    assert outcome.status == 2
    assert message in outcome.err
