"""The Python API: DataFrames in and out, on the caller's own session."""

import json
from collections.abc import Mapping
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
from recsys_spark.settings import Given, Settings, resolve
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
        with self._sandbox.workspace(chosen) as workspace:
            prepared = self._trained_on
            if events is not None:
                prepared = self._sandbox.prepare(workspace, self._sandbox.read(events, chosen, as_of), chosen)
            if prepared is None:
                raise InputError("A saved model holds no histories. Give `recommend` the events of the users to score.")
            recommending, path = self._recommending(workspace, chosen, prepared), self._sandbox.new_path()
            requests = recommending.write_requests(prepared.histories, workspace.temp_table())
            recommending.write_lists(requests, read_fallback(self._fitted.folder), path)
        return tables.read_frame(self._sandbox.spark, path)

    def similar_items(self, k: int | None = None, *, settings: Mapping[str, Any] | None = None) -> DataFrame:
        """`item`, `rank`, `similar`, `score`, and the number of `users` who have both."""
        chosen, path = self._settings_with(settings, {"similar.k": k}), self._sandbox.new_path()
        with self._sandbox.workspace(chosen) as workspace:
            self._recommending(workspace, chosen, self._trained_on).write_similar(path)
        return tables.read_frame(self._sandbox.spark, path)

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
        kept = {
            key: value
            for key, value in self._given.items()
            if not (key.startswith("spark.") or str(value).startswith("table:recsys_spark_"))
        }
        # Last, so that a folder which has it is whole.
        files.write(f"{target}/{_SETTINGS_FILE}", json.dumps(kept, indent=2).encode())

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

    def _recommending(self, workspace: Workspace, settings: Settings, prepared: Prepared | None) -> Recommending:
        def log() -> Log:
            if prepared is None:
                raise InputError("rules.active_days needs events, and a saved model holds none.")
            return prepared.log

        items = tables.read_frame(workspace.spark, f"{self._fitted.folder}/items").select("item")
        return Recommending(
            workspace, settings, self._fitted, Catalogue(settings.items, items) if settings.items.path else None, log
        )

    @staticmethod
    def _without_model(given: Given) -> Given:
        return {key: value for key, value in given.items() if not key.startswith("model.")}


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
