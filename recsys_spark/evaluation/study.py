"""Trying many models on one split. They share its histories and counts, and one job measures all their lists."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from recsys_spark.errors import InputError
from recsys_spark.evaluation.holdout import Holdout, write_holdout
from recsys_spark.evaluation.metrics import measure
from recsys_spark.evaluation.popularity import BANDS, Popularity, shares
from recsys_spark.evaluation.results import ACCURACY, OF_ITEMS, Estimate, Facts, Result, Sums
from recsys_spark.evaluation.settings import Protocol
from recsys_spark.evaluation.splits import Split, given_split, split_log, validation_split
from recsys_spark.models.fitted import Fitted
from recsys_spark.models.training import Training
from recsys_spark.outputs.recommending import Recommending
from recsys_spark.outputs.registry import write_output
from recsys_spark.rules.catalogue import Catalogue
from recsys_spark.rules.settings import RecommendSettings
from recsys_spark.settings.sections import Settings
from recsys_spark.spark.frames import read_frame
from recsys_spark.spark.progress import step_named
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables
from recsys_spark.storage.files import file_system, spark_pattern
from recsys_spark.work_folder import Frame, WorkFolder

EventSource: TypeAlias = Frame | str | Path
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fold:
    """What the models with the same history and catalogue settings have in common."""

    training: Training
    holdout: Holdout


class Study:
    """`settings` decide the right answers, who is cold, and which items are popular."""

    def __init__(
        self, work_folder: WorkFolder, workspace: Workspace, split: Split, settings: Settings, how: Protocol
    ) -> None:
        self.workspace, self.settings, self.protocol = workspace, settings, how
        self.k = how.k or settings.recommend.k
        self._work_folder, self._split = work_folder, split
        self._folds: dict[str, Fold] = {}
        self._lists: str | None = None
        self.base = self.fold(settings)

    def fold(self, settings: Settings) -> Fold:
        key = repr((settings.history, settings.items))
        if key not in self._folds:
            workspace, split = self.workspace, self._split
            histories = self._work_folder.prepare(workspace, split.train, settings).histories
            catalogue = Catalogue.if_set(workspace, settings.items, histories)
            training = Training(workspace, histories, lambda: split.train, catalogue)
            if not training.counter.interactions:
                raise InputError(f"The {split.name} split and the feedback settings leave nothing to learn from.")
            shown = self._work_folder.prepare(workspace, split.shown, settings).histories if split.shown else histories
            self._folds[key] = Fold(training, write_holdout(workspace, split, shown, settings, self.protocol))
            # Packs the histories now, so that the first model's time does not include it.
            training.counter.item_counts()
        return self._folds[key]

    @cached_property
    def popularity(self) -> Popularity:
        counter = self.base.training.counter
        counts = counter.item_counts()
        return Popularity(counts.ids, counts.users, int(counter.users_by_length[1:].sum()))

    @cached_property
    def wanted_by_band(self) -> np.ndarray:
        """How popular the relevant items are."""
        relevant = read_frame(self.workspace.spark, self.base.holdout.table).select(F.explode("relevant").alias("item"))
        found = relevant.groupBy("item").count().toArrow()
        return self.popularity.by_band(found["item"], np.asarray(found["count"]))

    @cached_property
    def facts(self) -> Facts:
        holdout, split = self.base.holdout, self._split
        return Facts(
            split=split.name,
            cutoff=split.train.as_of,
            k=self.k,
            training_pairs=self.base.training.counter.interactions,
            items=len(self.popularity.ids),
            users=holdout.users,
            cold_users=holdout.cold_users,
            pairs=holdout.pairs,
            pairs_of_new_items=int(self.wanted_by_band[len(BANDS) - 1]),
            repeats_left_out=holdout.repeats,
        )

    def run(self, models: Mapping[str, Settings], accuracy_only: bool = False) -> list[Result]:
        if self._lists:
            file_system(self._lists).delete(self._lists)
        self._lists = self.workspace.temp_table()
        seconds = [self._try(label, models[label], self.lists_of(trial)) for trial, label in enumerate(models)]

        spark, holdout = self.workspace.spark, self.base.holdout
        schema = from_arrow_schema(tables.read_schema(self.lists_of(0))).add("trial", "integer")
        lists = spark.read.schema(schema).parquet(spark_pattern(self._lists))
        traits = None if accuracy_only else self.workspace.share(self.popularity.traits())
        measured = measure(lists, read_frame(spark, holdout.table), self.k, traits)
        results = []
        for trial, (label, settings) in enumerate(models.items()):
            known, cold = measured[trial][False], measured[trial][True]
            both = {name: known[name] + cold[name] for name in (*ACCURACY, *OF_ITEMS)}
            of_items = {name: both[name].over(both[name].users) for name in OF_ITEMS if not accuracy_only}
            metrics = _accuracy(both, holdout.users) | of_items
            parts = _accuracy(known, holdout.users - holdout.cold_users), _accuracy(cold, holdout.cold_users)
            results.append(Result(label, settings.model.model_dump(), metrics, *parts, *seconds[trial]))
        return results if accuracy_only else self._with_exposure(results, lists)

    def lists_of(self, trial: int) -> str:
        """The table of a model's lists in the latest `run`."""
        return f"{self._lists}/trial={trial}"

    def _try(self, label: str, settings: Settings, path: str) -> tuple[float, float]:
        settings = settings.model_copy(update={"recommend": RecommendSettings(k=self.k)})
        fold = self.fold(settings)
        with self.workspace.temporaries():
            seconds = self._fit_and_score(label, settings, fold, path)
        logger.info("%s: fitted in %.1f s, scored in %.1f s", label, *seconds)
        return seconds

    def _fit_and_score(self, label: str, settings: Settings, fold: Fold, path: str) -> tuple[float, float]:
        folder = self.workspace.temp_table()
        training, started = fold.training, time.perf_counter()
        with step_named(f"fit {label}"):
            fitted = Fitted.fit(settings.model, training, folder)
        was_fitted = time.perf_counter()
        recommending = Recommending(self.workspace, settings, fitted, training.catalogue, training.log)
        with step_named(f"score {label}"):
            recommending.write_fallback(training.histories, folder)
            recommending.write_requests(fold.holdout.table, f"{folder}/asked")
            write_output("recommendations", recommending, path)
        return was_fitted - started, time.perf_counter() - was_fitted

    def _with_exposure(self, results: list[Result], lists: DataFrame) -> list[Result]:
        exposure = lists.groupBy("trial", "item").agg(F.count("*").alias("times")).toArrow()
        completed = []
        for trial, result in enumerate(results):
            own = exposure.filter(pc.field("trial") == trial)
            metrics = result.metrics | {"coverage": Estimate(self.popularity.coverage(own["item"]))}
            by_band = self.popularity.by_band(own["item"], np.asarray(own["times"]))
            completed.append(replace(result, metrics=metrics, popularity=shares(by_band)))
        return completed


def _accuracy(sums: Mapping[str, Sums], users: int) -> dict[str, Estimate]:
    return {name: sums[name].over(users) for name in ACCURACY} if users else {}


@contextmanager
def open_study(
    work_folder: WorkFolder,
    events: EventSource,
    settings: Settings,
    protocol: Protocol,
    held_out: EventSource | None = None,
    spare_test: bool = False,
) -> Iterator[Study]:
    """`held_out` stands in for a split. With `spare_test` the study is of validation events, not of the test."""
    whole = work_folder.read(events, settings).until(None)
    if held_out is not None:
        split = given_split(whole, work_folder.read(held_out, settings, is_whole=False))
    else:
        split = validation_split(whole, protocol) if spare_test else split_log(whole, protocol)
    with work_folder.workspace(settings) as workspace:
        yield Study(work_folder, workspace, split, settings, protocol)
