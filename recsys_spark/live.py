"""Lists for any history, from a run's model and rules, in the calling process. This needs neither Spark nor Java."""

import json
import math
import threading
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recsys_spark.engine.block.scorer import PackedModel, Scorer
from recsys_spark.engine.kernels.scoring import Barred, Histories
from recsys_spark.engine.shape import FALLBACK, PERSONAL, CandidateFilter
from recsys_spark.errors import InputError
from recsys_spark.inputs.ids import canonical
from recsys_spark.models.fitted import SETTINGS_FILE, Fitted
from recsys_spark.rules.candidates import read_candidates
from recsys_spark.rules.fallback import read_fallback
from recsys_spark.rules.settings import LONGEST_LIST, RecommendSettings, RulesSettings
from recsys_spark.spark import host_cache
from recsys_spark.storage.files import is_local, locate
from recsys_spark.warehouse.store import Warehouse

_ONE_SHARD = 2**62
_HEAVIEST = 1e12


class Recommendation(NamedTuple):
    item: Any
    score: float
    source: str


class LiveScorer:
    """The published run of a local warehouse, its run `run_id`, or a saved model. Once loaded, it reads none of them.

    Threads may share one. To follow a new run, load another and swap the reference.

    >>> [one.item for one in LiveScorer(saved_model).recommend(["tea"], k=1)]
    ['pot']
    """

    def __init__(self, warehouse: str | Path, run_id: str | None = None) -> None:
        if not is_local(locate(warehouse)):
            raise InputError("Live scoring reads the local disk only. Copy or mount the warehouse.")
        is_saved_model = Path(locate(warehouse), SETTINGS_FILE).exists()
        self.run_id, fitted, folder, settings = (_saved_model if is_saved_model else _run)(locate(warehouse), run_id)
        if fitted.model.by_similar_users:
            raise InputError(f"{fitted.model.name} needs every user's history, so it cannot score live.")
        rules, k = RulesSettings(**settings.get("rules", {})), RecommendSettings(**settings.get("recommend", {})).k
        self._candidate_filter = _candidate_filter(folder, fitted, rules, k)
        fallback = read_fallback(folder)
        self._ids, self._are_integers = fitted.ids.to_pylist(), pa.types.is_integer(fitted.ids.type)
        self._indices = {canonical(item, self._are_integers): index for index, item in enumerate(self._ids)}
        self._indices |= {str(item): index for index, item in enumerate(self._ids)}
        self._segments = {segment: index for index, segment in enumerate(fallback.keys.to_pylist())}

        packed = PackedModel.pack(None, fitted.scores, fallback, self._candidate_filter, _ONE_SHARD)
        try:
            self._scorer, self._lock = Scorer(packed), threading.Lock()
            # These compile the kernel and map the files, which then need no names.
            self.recommend(self._ids[:1])
            self.recommend([])
        finally:
            host_cache.evict(weights.name for weights in packed.weights)

    def recommend(
        self,
        history: Iterable[Any],
        k: int | None = None,
        *,
        weights: Iterable[float] | None = None,
        exclude: Iterable[Any] = (),
        segment: str | None = None,
    ) -> list[Recommendation]:
        """The top `k`, best first.

        Args:
            history: Item ids. Unknown ones are passed over, and a repeated one counts once, with its largest weight.
            k: Default: the run's `recommend.k`.
            weights: One for each item of the history. Default: 1.
            exclude: Items to withhold.
            segment: Chooses the popular items, for a history with no known item.
        """
        k = self._candidate_filter.k if k is None else k
        if not (isinstance(k, Integral) and 1 <= k <= LONGEST_LIST):
            raise InputError(f"k must be a whole number from 1 to {LONGEST_LIST:,}, not {k!r}.")
        held = _strongest(self._find(history, "history"), weights)
        barred = [*self._find(exclude, "exclude"), *(() if self._candidate_filter.repeats else held)]
        histories = Histories(
            np.array([0, len(held)]), np.array(list(held), np.int32), np.array(list(held.values()), np.float32)
        )
        bars = Barred(np.array([0, len(barred)]), np.array(barred, np.int32))
        segments = np.array([-1 if segment is None else self._segments.get(str(segment), -1)], np.int32)
        with self._lock:
            sizes, *columns = self._scorer.lists(histories, bars, segments, int(k))
        return [
            Recommendation(self._ids[item], score, PERSONAL if personal else FALLBACK)
            for item, score, personal in zip(*(column[0, : sizes[0]].tolist() for column in columns), strict=True)
        ]

    def _find(self, items: Iterable[Any], what: str) -> list[int]:
        """Each id's index, or -1. A request may well carry a number as text, or the reverse."""
        if isinstance(items, str | bytes):
            raise InputError(f"{what} must be a list of item ids, not one text.")
        known = self._indices
        return [
            known[text] if text in known else known.get(canonical(text, self._are_integers), -1)
            for text in map(str, items)
        ]


def _run(path: str, run_id: str | None) -> tuple[str | None, Fitted, str, dict[str, Any]]:
    store = Warehouse(path)
    run = store.run(run_id)
    if not (run.model and run.lists):
        raise InputError(f"Run {run.id} has no lists yet. Run `recommend` first.")
    return run.id, Fitted.load(store.at(run.model.path)), store.at(run.lists.path), run.settings


def _saved_model(path: str, run_id: str | None) -> tuple[str | None, Fitted, str, dict[str, Any]]:
    if run_id:
        raise InputError(f"{path} is a saved model, which has no runs. Leave out run_id.")
    settings: dict[str, Any] = {}
    for key, value in json.loads(Path(path, SETTINGS_FILE).read_text()).items():
        section, _, name = key.partition(".")
        settings.setdefault(section, {})[name] = value
    return None, Fitted.load(path), path, settings


def _candidate_filter(folder: str, fitted: Fitted, rules: RulesSettings, k: int) -> CandidateFilter:
    if Path(folder, "candidates").exists():
        return read_candidates(folder, rules, k)
    # Format 1 saved a model without what its rules had chosen.
    if rules.allow or rules.block or rules.where or rules.active_days or rules.per_category:
        raise InputError(f"{folder} was saved without the items that its rules allow. Fit the model and save it again.")
    return replace(CandidateFilter.unrestricted(fitted.ids, k), repeats=rules.repeats)


def _strongest(indices: list[int], weights: Iterable[float] | None) -> dict[int, float]:
    given = [1.0] * len(indices) if weights is None else list(map(float, weights))
    if len(given) != len(indices) or not all(0 <= weight <= _HEAVIEST for weight in given):
        raise InputError(f"weights must hold a number from 0 to {_HEAVIEST:g} for each item of the history.")
    held: dict[int, float] = {}
    for index, weight in zip(indices, given, strict=True):
        held[index] = max(weight, held.get(index, -math.inf))
    return held
