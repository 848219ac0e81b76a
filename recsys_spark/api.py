"""The Python API: DataFrames in and out, on the caller's own session."""

import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.engine.join.columns import lookup
from recsys_spark.engine.workspace import Workspace
from recsys_spark.errors import InputError
from recsys_spark.histories.log import Log
from recsys_spark.models.fitted import Fitted
from recsys_spark.models.training import Training
from recsys_spark.recommending import Recommending
from recsys_spark.rules.catalogue import Catalogue
from recsys_spark.rules.fallback import read_fallback
from recsys_spark.sandbox import Prepared, Sandbox
from recsys_spark.settings import Given, Settings, resolve, storable
from recsys_spark.storage import tables
from recsys_spark.storage.files import copy_folder, file_system, locate

_SETTINGS_FILE = "settings.json"


class Recommender:
    """A fitted model. The DataFrames it returns are read from its work folder, and last until `close`."""

    def __init__(self, sandbox: Sandbox, given: Given, fitted: Fitted, trained_on: Prepared | None) -> None:
        self._sandbox, self._given, self._fitted, self._trained_on = sandbox, given, fitted, trained_on

    @property
    def settings(self) -> Settings:
        return Settings.model_construct(
            **{**dict(resolve(self._without_model(self._given))), "model": self._fitted.model}
        )

    def recommend(
        self,
        events: DataFrame | None = None,
        *,
        k: int | None = None,
        users: DataFrame | None = None,
        settings: Mapping[str, Any] | None = None,
        as_of: datetime | None = None,
    ) -> DataFrame:
        """`user`, `rank`, `item`, `score` and `source`, for the histories in `events`: by default, those of `fit`."""
        chosen = self._settings_with(settings, {"recommend.k": k, "recommend.users": users})
        fallback = read_fallback(self._fitted.folder)
        return self._table(chosen, lambda job, path: job.write_lists(_requests(job), fallback, path), events, as_of)

    def similar_items(self, k: int | None = None, *, settings: Mapping[str, Any] | None = None) -> DataFrame:
        """`item`, `rank`, `similar`, `score`, and the number of `users` who have both."""
        return self._table(self._settings_with(settings, {"similar.k": k}), Recommending.write_similar)

    def alternatives(self, k: int | None = None, *, settings: Mapping[str, Any] | None = None) -> DataFrame:
        """The items nearest in catalogue text, with the columns of `similar_items`. Needs `items.text`."""
        return self._table(self._settings_with(settings, {"similar.k": k}), Recommending.write_alternatives)

    def related_items(
        self, k: int | None = None, *, events: DataFrame | None = None, settings: Mapping[str, Any] | None = None
    ) -> DataFrame:
        """The items bought in the same basket, with the columns of `similar_items`. Needs `input.basket`."""
        chosen = self._settings_with(settings, {"similar.k": k})
        if events is None and self._trained_on and chosen.input.basket != self.settings.input.basket:
            raise InputError("`fit` did not read that column. Give input.basket to `fit`, or give `events` here.")
        return self._table(chosen, Recommending.write_related, events)

    def popular_items(self, k: int | None = None, *, settings: Mapping[str, Any] | None = None) -> DataFrame:
        """`segment`, `rank`, `item` and `score`: what a new user gets. A null segment stands for all the others."""
        chosen, fallback = self._settings_with(settings, {"recommend.k": k}), read_fallback(self._fitted.folder)
        return self._table(chosen, lambda job, path: job.write_popular(fallback, path))

    def similar_users(self, events: DataFrame | None = None, *, users: DataFrame | None = None) -> DataFrame:
        """`user`, `rank`, `similar_user` and `score`, for a `user-knn` model."""
        chosen = self._settings_with(None, {"recommend.users": users})
        return self._table(chosen, lambda job, path: job.peers(_requests(job)).write_similar_users(path), events)

    def weights(self) -> DataFrame:
        """The sparse table: history `item`, `candidate`, `weight` and `users`."""
        workspace = Workspace(self._sandbox.spark, self.settings.engine, self._sandbox.new_path())
        named = tables.read_frame(self._sandbox.spark, self._fitted.weights)
        ids = lookup(workspace, index=np.arange(len(self._fitted.ids), dtype=np.int32), id=self._fitted.ids)
        for side in ("item", "candidate"):
            named = named.join(ids.toDF(side, "id"), side, "inner").withColumn(side, F.col("id")).drop("id")
        return named.select("item", "candidate", "weight", "users")

    def save(self, path: str | Path) -> None:
        """Store the model and its settings in a new folder. It holds no user's id or history."""
        target = locate(path)
        files = file_system(target)
        if files.exists(target) and files.walk(target):
            raise InputError(f"{path} is not empty. Save to a new folder.")
        copy_folder(self._fitted.folder, target, skip=[_SETTINGS_FILE])
        # Last, so that a folder which has it is whole.
        files.write(f"{target}/{_SETTINGS_FILE}", json.dumps(storable(self._given), indent=2).encode())

    def close(self) -> None:
        """Delete the work folder."""
        self._sandbox.close()

    def __enter__(self) -> "Recommender":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _settings_with(self, settings: Mapping[str, Any] | None, shortcuts: Mapping[str, Any]) -> Settings:
        added = self._sandbox.with_views(
            {**(settings or {}), **{key: value for key, value in shortcuts.items() if value is not None}}
        )
        if added != self._without_model(added):
            raise InputError("Model settings cannot change after `fit`.")
        return resolve(self._without_model(self._given) | added)

    def _table(
        self,
        settings: Settings,
        write: Callable[[Recommending, str], None],
        events: DataFrame | None = None,
        as_of: datetime | None = None,
    ) -> DataFrame:
        path, prepared = self._sandbox.new_path(), self._trained_on
        with self._sandbox.workspace(settings) as workspace:
            if events is not None:
                prepared = self._sandbox.prepare(workspace, self._sandbox.read(events, settings, as_of), settings)
            write(self._recommending(workspace, settings, prepared), path)
        return tables.read_frame(self._sandbox.spark, path)

    def _recommending(self, workspace: Workspace, settings: Settings, prepared: Prepared | None) -> Recommending:
        def log() -> Log:
            if prepared is None:
                raise InputError("rules.active_days and related items need events, and a saved model holds none.")
            return prepared.log

        items = tables.read_frame(workspace.spark, f"{self._fitted.folder}/items").select("item")
        catalogue = Catalogue(settings.items, items) if settings.items.path else None
        return Recommending(workspace, settings, self._fitted, catalogue, log, prepared.histories if prepared else None)

    @staticmethod
    def _without_model(given: Given) -> Given:
        return {key: value for key, value in given.items() if not key.startswith("model.")}


def _requests(recommending: Recommending) -> str:
    if recommending.histories is None:
        raise InputError("A saved model holds no histories. Give the events of the users to score.")
    return recommending.write_requests(recommending.histories, recommending.workspace.temp_table())


def fit(
    events: DataFrame,
    settings: Mapping[str, Any] | None = None,
    *,
    items: DataFrame | None = None,
    as_of: datetime | None = None,
    work_dir: str | Path | None = None,
) -> Recommender:
    """Fit a model. `settings` are dotted or nested, and a DataFrame may stand wherever one takes a path."""
    sandbox = Sandbox(events.sparkSession, work_dir)
    with ExitStack() as on_failure:
        on_failure.callback(sandbox.close)
        given = sandbox.with_views({**(settings or {}), **({} if items is None else {"items.path": items})})
        chosen = resolve(given)
        with sandbox.workspace(chosen) as workspace:
            prepared = sandbox.prepare(workspace, sandbox.read(events, chosen, as_of), chosen)
            catalogue = Catalogue.if_set(sandbox.spark, chosen.items, prepared.histories)
            training = Training(workspace, prepared.histories, lambda: prepared.log, catalogue)
            fitted = Fitted.fit(chosen.model, training, sandbox.new_path())
            Recommending(workspace, chosen, fitted, catalogue, training.log).write_fallback(
                prepared.histories, fitted.folder
            )
        on_failure.pop_all()
    return Recommender(sandbox, given, fitted, prepared)


def load(spark: SparkSession, path: str | Path, *, work_dir: str | Path | None = None) -> Recommender:
    """A model that `Recommender.save` stored."""
    folder = locate(path)
    files = file_system(folder)
    if not files.exists(f"{folder}/{_SETTINGS_FILE}"):
        raise InputError(f"There is no saved model in {path}.")
    return Recommender(
        Sandbox(spark, work_dir), json.loads(files.read(f"{folder}/{_SETTINGS_FILE}")), Fitted.load(folder), None
    )
