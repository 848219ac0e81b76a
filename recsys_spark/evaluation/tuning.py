"""Searching settings on a study of validation events. Importing this does not import Spark."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import tomli_w

from recsys_spark.errors import InputError
from recsys_spark.evaluation.results import ACCURACY, Comparison, Estimate, Facts
from recsys_spark.evaluation.search import SettingsSearch
from recsys_spark.evaluation.settings import with_model
from recsys_spark.evaluation.time_limits import ends_at_a_date, without_end_date
from recsys_spark.models.base import space_of
from recsys_spark.models.search_space import Point, Times
from recsys_spark.settings.conflicts import refuse_idle
from recsys_spark.settings.sections import DEFAULT_MODEL, Given, Settings, flatten, model_kind, resolve, storable

if TYPE_CHECKING:
    from recsys_spark.evaluation.study import Study

SAMPLE = 5000
TRIALS = 30


@dataclass(frozen=True)
class Trial:
    """`model` holds the name, and the settings that differ from the defaults."""

    number: int
    model: dict[str, Any]
    score: Estimate
    seconds: float


@dataclass(frozen=True)
class Tuned:
    facts: Facts
    metric: str
    trials: list[Trial]
    given: Given

    @property
    def best(self) -> Trial:
        """The earliest of equals, so that the defaults stay unless something beats them."""
        return max(self.trials, key=lambda trial: trial.score.mean)

    @property
    def settings(self) -> Given:
        """The settings that were given, with the best model's and no end date. `fit` accepts them."""
        others = {key: value for key, value in storable(self.given).items() if not key.startswith("model.")}
        if ends_at_a_date(str(others.get("input.filter")), _time_columns(self.given)):
            others |= {"input.filter": without_end_date(others["input.filter"], _time_columns(self.given))}
        return flatten(others) | _dotted(self.best.model)

    def as_toml(self) -> str:
        sections: dict[str, dict[str, Any]] = {}
        for key, value in self.settings.items():
            section, _, name = key.partition(".")
            sections.setdefault(section, {})[name] = value
        return tomli_w.dumps(sections)

    def as_dict(self) -> dict[str, Any]:
        """Ready for JSON."""
        return {
            "facts": Comparison(self.facts, []).as_dict()["facts"],
            "metric": self.metric,
            "trials": [asdict(trial) for trial in self.trials],
            "best": self.best.number,
            "settings": self.settings,
        }


class Tuner:
    """Making one checks the whole request, before any data is read."""

    def __init__(
        self,
        given: Given,
        models: Sequence[str] | None = None,
        trials: int = TRIALS,
        metric: str = "ndcg",
        space: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        self.given, self.trials, self.metric = given, trials, metric
        names = [models] if isinstance(models, str) else models or [resolve(given).model.name]
        self._starts = {name: with_model(given, name) for name in names}
        self._space = {key.removeprefix("model."): values for key, values in (space or {}).items()}
        self.settings: Settings = [resolve(start) for start in self._starts.values()][-1]
        if metric not in ACCURACY:
            raise InputError(f"The metric must be one of {', '.join(ACCURACY)}.")
        if trials < len(self._starts):
            raise InputError(f"Each model's defaults take a trial, so there must be at least {len(self._starts)}.")
        if ends_at_a_date(str(given.get("input.select")), _time_columns(given)):
            raise InputError(
                "input.select ends at a date, which would freeze every run with the tuned settings. Move that "
                "condition to input.filter."
            )
        if given.get("model.name", DEFAULT_MODEL) not in names and (
            idle := [key for key in given if key.startswith("model.") and "model.name" not in given]
        ):
            raise InputError(f"{idle[0]} applies to none of the models that are searched. Set model.name to its model.")
        refuse_idle(self.settings)
        for key, values in self._space.items():
            self._check_axis(key, values)

    def run(self, study: Study) -> Tuned:
        searches = {name: self._search(study, name) for name in self._starts}
        done: list[Trial] = []
        while searches and len(done) < self.trials:
            planned: list[tuple[str, Point]] = []
            for name in list(searches):
                left = self.trials - len(done) - len(planned)
                # An even share of what is left, so that the first model cannot use it all.
                points = searches[name].propose(min(left, -(-(self.trials - len(done)) // len(searches))))
                planned += [(name, point) for point in points]
                if left and not points:
                    del searches[name]
            if not planned:
                break
            tried = {
                f"Trial {number} of {self.trials}": self._settings_at(study, name, point)
                for number, (name, point) in enumerate(planned, len(done) + 1)
            }
            for (name, point), result in zip(planned, study.run(tried, accuracy_only=True), strict=True):
                score, seconds = result.metrics[self.metric], result.fit_seconds + result.score_seconds
                searches[name].record(point, score.mean)
                changed = tried[result.label].model.model_dump(exclude_defaults=True)
                done.append(Trial(len(done) + 1, {"name": name} | changed, score, seconds))
        return Tuned(study.facts, self.metric, done, self.given)

    def _check_axis(self, key: str, values: Sequence[Any]) -> None:
        if key == "name" or isinstance(values, str) or not len(values):
            raise InputError(f"The search needs a list of values of one of the model's settings, which {key} is not.")
        owners = [name for name in self._starts if key in model_kind(name).model_fields]
        for name in owners or self._starts:
            for value in values:
                resolve(self._starts[name] | _dotted({key: value}))

    def _search(self, study: Study, name: str) -> SettingsSearch:
        fixed = [key.removeprefix("model.") for key in self._starts[name] if key.startswith("model.")]
        axes = space_of(model_kind(name), fixed, self._space)
        return SettingsSearch(axes, partial(self._identify, study, name), study.protocol.seed)

    def _identify(self, study: Study, name: str, point: Point) -> Hashable | None:
        try:
            return repr(self._settings_at(study, name, point).model)
        except InputError:
            return None

    def _settings_at(self, study: Study, name: str, point: Point) -> Settings:
        relative = {key: value for key, value in point.items() if isinstance(value, Times)}
        automatic = self._starts[name] | _dotted(point | dict.fromkeys(relative, "auto"))
        if not relative:
            return resolve(automatic)
        strength = strength_of(study, resolve(automatic))
        worked_out = {key: float(f"{times.factor * strength:.4g}") for key, times in relative.items()}
        return resolve(automatic | _dotted(worked_out))


def strength_of(study: Study, settings: Settings) -> float:
    """The smoothing or penalty of a model that has one, as a number."""
    model: Any = settings.model
    return float(model.strength(study.fold(settings).training.counter.item_counts(model.history_damping)))


def _time_columns(given: Given) -> list[str]:
    named = given.get("input.timestamp") or []
    return [named] if isinstance(named, str) else list(named)


def _dotted(model: Mapping[str, Any]) -> Given:
    return {f"model.{name}": value for name, value in model.items()}
