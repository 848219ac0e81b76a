"""The Python API: DataFrames in and out, on the caller's own session."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.engine.join.columns import lookup
from recsys_spark.errors import InputError
from recsys_spark.histories.log import Log
from recsys_spark.histories.ratings import least_rating
from recsys_spark.models.fitted import SETTINGS_FILE, Fitted
from recsys_spark.models.training import Training
from recsys_spark.outputs.recommending import Recommending
from recsys_spark.outputs.registry import write_output
from recsys_spark.rules.candidates import write_candidates
from recsys_spark.rules.catalogue import Catalogue
from recsys_spark.settings.conflicts import differing, refuse_idle, refuse_sections
from recsys_spark.settings.sections import Given, Settings, is_view, resolve, storable
from recsys_spark.spark.frames import read_frame, write_frame
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage.files import copy_folder, file_system, locate
from recsys_spark.times import as_cutoff
from recsys_spark.work_folder import Frame, Prepared, WorkFolder

Instant = datetime | date | str
# The settings that each kind of call can act on.
_OF_ITEMS = (
    "engine.",
    "items.",
    "rules.allow",
    "rules.block",
    "rules.where",
    "rules.active_days",
    "rules.per_category",
)
_OF_HISTORIES = ("feedback.", "history.window_days", "history.half_life_days", "history.min_item_users")
_OF_LISTS = (*_OF_ITEMS, *_OF_HISTORIES, "rules.", "recommend.")
_OF_NEIGHBOURS = (*_OF_ITEMS, "similar.k", "similar.min_users")
_OF_BASKETS = (*_OF_ITEMS, "similar.", "feedback.", "history.window_days", "history.max_items")
# Frames that are saved with a model. The others hold user ids.
_SAVED_FRAMES = ("items.path", "rules.allow", "rules.block")
_FACTS_FILE = "saved.json"


class Recommender:
    """A fitted model. The DataFrames it returns are read from its work folder, and last until `close`."""

    def __init__(
        self,
        work_folder: WorkFolder,
        given: Given,
        fitted: Fitted,
        trained_on: tuple[Log, Prepared] | None,
        min_rating: float | str = "auto",
        unsaved: Collection[str] = (),
    ) -> None:
        """`trained_on` has the whole log, and what was made of it. `min_rating` is what its scale called for."""
        self._work_folder, self._given, self._fitted, self._trained_on = work_folder, given, fitted, trained_on
        self._min_rating, self._unsaved = min_rating, unsaved

    @property
    def settings(self) -> Settings:
        return Settings.model_construct(**{**dict(resolve(_without_model(self._given))), "model": self._fitted.model})

    def recommend(
        self,
        events: Frame | None = None,
        *,
        k: int | None = None,
        users: Frame | Collection[Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        as_of: Instant | None = None,
    ) -> DataFrame:
        """Each user's top k, as `user`, `rank`, `item`, `score` and `source`.

        Args:
            events: The histories to score. Default: those of `fit`.
            k: Items per user. Default: `recommend.k`.
            users: The only users to score. One with no history gets popular items.
            settings: Other rules, feedback or history settings, for this call only.
            as_of: Use only the events before this time.
        """
        chosen = self._settings_for(
            "recommend", _OF_LISTS, events, settings, {"recommend.k": k, "recommend.users": users}
        )
        return self._table(chosen, "recommendations", events, as_of)

    def similar_items(self, k: int | None = None, *, settings: Mapping[str, Any] | None = None) -> DataFrame:
        """`item`, `rank`, `similar`, `score`, and the number of `users` who have both."""
        chosen = self._settings_for("similar_items", _OF_NEIGHBOURS, None, settings, {"similar.k": k})
        return self._table(chosen, "similar_items")

    def alternatives(self, k: int | None = None, *, settings: Mapping[str, Any] | None = None) -> DataFrame:
        """The items nearest in catalogue text, with the columns of `similar_items`. Needs `items.text`."""
        chosen = self._settings_for("alternatives", (*_OF_ITEMS, "similar.k"), None, settings, {"similar.k": k})
        return self._table(chosen, "alternatives")

    def related_items(
        self, k: int | None = None, *, events: Frame | None = None, settings: Mapping[str, Any] | None = None
    ) -> DataFrame:
        """The items bought in the same basket, with the columns of `similar_items`. Needs `input.basket`."""
        chosen = self._settings_for("related_items", _OF_BASKETS, events, settings, {"similar.k": k})
        return self._table(chosen, "related_items", events)

    def popular_items(self, k: int | None = None, *, settings: Mapping[str, Any] | None = None) -> DataFrame:
        """`segment`, `rank`, `item` and `score`: what a new user gets. A null segment stands for all the others."""
        chosen = self._settings_for("popular_items", (*_OF_ITEMS, "recommend.k"), None, settings, {"recommend.k": k})
        return self._table(chosen, "popular_items")

    def similar_users(self, events: Frame | None = None, *, users: Frame | Collection[Any] | None = None) -> DataFrame:
        """`user`, `rank`, `similar_user` and `score`, for a `user-knn` model."""
        chosen = self._settings_for("similar_users", ("recommend.users",), events, None, {"recommend.users": users})
        return self._table(chosen, "similar_users", events)

    def weights(self) -> DataFrame:
        """The sparse table: history `item`, `candidate`, `weight` and `users`."""
        workspace = Workspace(self._work_folder.spark, self.settings.engine, self._work_folder.new_path())
        named = read_frame(self._work_folder.spark, self._fitted.weights)
        ids = lookup(workspace, index=np.arange(len(self._fitted.ids), dtype=np.int32), id=self._fitted.ids)
        for side in ("item", "candidate"):
            named = named.join(ids.toDF(side, "id"), side, "inner").withColumn(side, F.col("id")).drop("id")
        return named.select("item", "candidate", "weight", "users")

    def save(self, path: str | Path) -> None:
        """Store the model, its settings and its rules on items in a new folder. It holds no user's id or history."""
        target, spark = locate(path), self._work_folder.spark
        files = file_system(target)
        if files.exists(target) and files.walk(target):
            raise InputError(f"{path} is not empty. Save to a new folder.")
        frames = {key: value for key, value in self._given.items() if is_view(value)}
        copy_folder(self._fitted.folder, target, skip=[SETTINGS_FILE, _FACTS_FILE, *_SAVED_FRAMES])
        if self._trained_on:
            with self._work_folder.workspace(self.settings) as workspace:
                write_candidates(
                    self._recommending(workspace, self.settings, self._trained_on[1]).candidate_filter, target
                )
        for key in frames.keys() & _SAVED_FRAMES:
            write_frame(spark.table(frames[key].removeprefix("table:")), f"{target}/{key}")
        facts = {"min_rating": self._min_rating, "frames": sorted({*frames, *self._unsaved})}
        files.write(f"{target}/{_FACTS_FILE}", json.dumps(facts, indent=2).encode())
        # Last, so that a folder which has it is whole.
        files.write(f"{target}/{SETTINGS_FILE}", json.dumps(storable(self._given), indent=2).encode())

    def close(self) -> None:
        """Delete the work folder."""
        self._work_folder.close()

    def __enter__(self) -> "Recommender":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _settings_for(
        self,
        call: str,
        usable: Sequence[str],
        events: Frame | None,
        settings: Mapping[str, Any] | None,
        shortcuts: Mapping[str, Any],
    ) -> Settings:
        added, named = self._work_folder.with_views(settings or {}), self._work_folder.with_views(shortcuts)
        if twice := [key for key in named if added.get(key, named[key]) != named[key]]:
            raise InputError(f"{twice[0]} was given twice, as an argument and in settings.")
        added |= named
        if added != _without_model(added):
            raise InputError("Model settings cannot change after `fit`.")
        refuse_sections(added, ("spark",), f"`{call}`")
        chosen = resolve(_without_model(self._given) | added)
        usable = (*usable, "input.") if events is not None else tuple(usable)
        idle = [key for key in added if not key.startswith(usable)]
        for key in differing(idle, chosen, self.settings.model_dump(mode="json")):
            remedy = "Give it to `fit`" + (", or give `events` here" if key.startswith("input.") else "")
            raise InputError(f"{key} cannot change what `{call}` returns. {remedy}.")
        for key in self._unsaved:
            if key.startswith(usable) and key not in added:
                raise InputError(
                    f'This model was fitted with {key}, which names users and was not saved. Give it again, or "" for '
                    "none."
                )
        return chosen

    def _table(
        self,
        settings: Settings,
        output: str,
        events: Frame | None = None,
        as_of: Instant | None = None,
    ) -> DataFrame:
        path, cutoff = self._work_folder.new_path(), as_cutoff(as_of)
        whole, prepared = self._trained_on or (None, None)
        is_as_fitted = (settings.feedback, settings.history) == (self.settings.feedback, self.settings.history)
        with self._work_folder.workspace(settings) as workspace:
            if events is not None:
                log = self._work_folder.read(events, settings, is_whole=False).until(cutoff)
                prepared = self._work_folder.prepare(workspace, log, self._on_fitted_scale(settings, log))
            elif whole and prepared and (cutoff or not is_as_fitted):
                prepared = self._work_folder.prepare(
                    workspace, whole.until(cutoff) if cutoff else prepared.log, settings
                )
            recommending = self._recommending(workspace, settings, prepared)
            write_output(output, recommending, path)
            recommending.refuse_idle_rules()
        return read_frame(self._work_folder.spark, path)

    def _on_fitted_scale(self, settings: Settings, log: Log) -> Settings:
        """A few users' ratings, such as all ones, would not show the scale."""
        if settings.feedback.min_rating != "auto" or not log.has("rating"):
            return settings
        return settings.model_copy(
            update={"feedback": settings.feedback.model_copy(update={"min_rating": self._min_rating})}
        )

    def _recommending(self, workspace: Workspace, settings: Settings, prepared: Prepared | None) -> Recommending:
        def log() -> Log:
            if prepared is None:
                raise InputError("rules.active_days and related items need events, and a saved model holds none.")
            return prepared.log

        items = read_frame(workspace.spark, f"{self._fitted.folder}/items").select("item")
        catalogue = Catalogue(workspace, settings.items, items) if settings.items.path else None
        return Recommending(workspace, settings, self._fitted, catalogue, log, prepared.histories if prepared else None)


def _without_model(given: Given) -> Given:
    return {key: value for key, value in given.items() if not key.startswith("model.")}


def fit(
    events: Frame,
    settings: Mapping[str, Any] | None = None,
    *,
    items: Frame | None = None,
    as_of: Instant | None = None,
    work_dir: str | Path | None = None,
) -> Recommender:
    """Fit a model, checking events and building histories as a nightly run does.

    Args:
        events: A DataFrame of Spark or pandas, or an Arrow table, with a user and an item column.
        settings: Dotted or nested. A DataFrame may stand wherever one takes a path.
        items: The catalogue, with a row per item.
        as_of: Use only the events before this time.
        work_dir: On a cluster, a folder that the driver and the executors can all reach.

    >>> events = pd.DataFrame({"user": ["ann", "ann", "bob"], "item": ["tea", "pot", "tea"]})
    >>> with fit(events) as model:
    ...     model.recommend(k=1).select("user", "item").collect()
    [Row(user='bob', item='pot')]
    """
    work_folder, cutoff = WorkFolder.beside(events, work_dir), as_cutoff(as_of)
    with ExitStack() as on_failure:
        on_failure.callback(work_folder.close)
        given = work_folder.with_catalogue(settings, items)
        refuse_sections(given, ("gate", "publish", "spark"), "`fit`")
        chosen = resolve(given)
        refuse_idle(chosen)
        with work_folder.workspace(chosen) as workspace:
            whole = work_folder.read(events, chosen)
            prepared = work_folder.prepare(workspace, whole.until(cutoff), chosen)
            prepared.facts.require_interest()
            catalogue = Catalogue.if_set(workspace, chosen.items, prepared.histories)
            training = Training(workspace, prepared.histories, lambda: prepared.log, catalogue)
            fitted = Fitted.fit(chosen.model, training, work_folder.new_path())
            Recommending(workspace, chosen, fitted, catalogue, training.log).write_fallback(
                prepared.histories, fitted.folder
            )
        on_failure.pop_all()
    least = least_rating(whole.ratings, chosen.feedback)
    return Recommender(work_folder, given, fitted, (whole, prepared), "auto" if least is None else least)


def load(spark: SparkSession, path: str | Path, *, work_dir: str | Path | None = None) -> Recommender:
    """Open a model that `Recommender.save` stored.

    Args:
        spark: The session to score on.
        path: The saved model's folder.
        work_dir: As for `fit`.

    >>> with load(spark, saved_model) as model:
    ...     model.recommend(pd.DataFrame({"user": ["eve"], "item": ["tea"]}), k=1).first()["item"]
    'pot'
    """
    folder, work_folder = locate(path), WorkFolder(spark, work_dir)
    files = file_system(folder)
    if not files.exists(f"{folder}/{SETTINGS_FILE}"):
        raise InputError(f"There is no saved model in {path}.")
    fitted, given = Fitted.load(folder), json.loads(files.read(f"{folder}/{SETTINGS_FILE}"))
    facts = json.loads(files.read(f"{folder}/{_FACTS_FILE}")) if files.exists(f"{folder}/{_FACTS_FILE}") else {}
    frames = set(facts.get("frames", ()))
    given |= work_folder.with_views({key: read_frame(spark, f"{folder}/{key}") for key in frames & set(_SAVED_FRAMES)})
    unsaved = frames & {"rules.exclusions", "recommend.users"}
    return Recommender(work_folder, given, fitted, None, facts.get("min_rating", "auto"), unsaved)
