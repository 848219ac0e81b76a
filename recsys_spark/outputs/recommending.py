"""From a fitted model and histories to lists, under the shop's rules. Nightly runs and the Python API share this."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from pyspark.sql import DataFrame

from recsys_spark.engine import plans
from recsys_spark.engine.shape import WEIGHTS, Background, Scores, Selection
from recsys_spark.errors import InputError
from recsys_spark.histories.log import Log
from recsys_spark.models.base import ALSO_BOUGHT
from recsys_spark.models.fitted import Fitted
from recsys_spark.models.hybrid import Hybrid
from recsys_spark.models.text import TextModel, TfIdf
from recsys_spark.models.user_knn import UserKnn
from recsys_spark.rules.catalogue import Catalogue
from recsys_spark.rules.fallback import newcomer_histories, write_fallback
from recsys_spark.rules.requests import build_requests
from recsys_spark.rules.selection import category_numbers, select_items
from recsys_spark.settings import Settings
from recsys_spark.spark.frames import read_frame, write_frame
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables
from recsys_spark.storage.files import file_system

if TYPE_CHECKING:
    from recsys_spark.models.peers import Peers

# Under a limit per category, alternatives are chosen from this many times as many nearest items.
_SPARE_ALTERNATIVES = 20


@dataclass
class Recommending:
    workspace: Workspace
    settings: Settings
    fitted: Fitted
    catalogue: Catalogue | None
    log: Callable[[], Log]
    # Those that requests are drawn from. `user-knn` looks for similar users here, unless it was only just fitted.
    histories: str | None = None
    # For each file that a rule has read: its rows, and those of them that name something in the log.
    rule_sizes: dict[str, tuple[int, int]] = field(default_factory=dict, init=False)
    _peers: dict[str, "Peers"] = field(default_factory=dict, init=False)

    @cached_property
    def selection(self) -> Selection:
        rules, k = self.settings.rules, self.settings.recommend.k
        selection, sizes = select_items(self.workspace, self.fitted.ids, rules, k, self.catalogue, self.log)
        self.rule_sizes |= sizes
        return selection

    def refuse_idle_rules(self) -> None:
        """For callers that have no gate. A list that matches nothing lets through just what it was there to stop."""
        for setting in ("rules.block", "rules.exclusions"):
            listed, matched = self.rule_sizes.get(setting, (0, 0))
            if listed and not matched:
                raise InputError(f"None of the {listed:,} rows of {setting} matches an id that the model knows.")

    def write_fallback(self, histories: str, folder: str) -> Scores:
        users = np.asarray(self.fitted.items["users"])
        return write_fallback(
            self.workspace, histories, self.fitted.ids, users, self.settings.similar.min_users, folder
        )

    def write_requests(self, histories: str, path: str, screen: Callable[[DataFrame], DataFrame] | None = None) -> str:
        """The table to score: `path`, or `histories` itself if no setting changes it. `screen` can drop users."""
        users, exclusions = self.settings.recommend.users, self.settings.rules.exclusions
        if not (users or exclusions):
            return histories
        segments = self.settings.input.names("segment") or ()
        requests, sizes = build_requests(self.workspace, histories, self.fitted.ids, users, exclusions, segments)
        self.rule_sizes |= sizes
        write_frame(screen(requests) if screen else requests, path)
        return path

    def write_lists(self, requests: str, fallback: Scores, path: str) -> None:
        scores = self.fitted.scores
        if self.fitted.model.by_similar_users:
            peers = self.peers(requests)
            requests, scores = peers.requests, peers.scores
        plans.write_lists(self.workspace, requests, scores, fallback, self.selection, path)

    def peers(self, requests: str) -> "Peers":
        from recsys_spark.models.peers import Peers

        model = self.fitted.model
        if not isinstance(model, UserKnn):
            raise InputError(f'Similar users come from model.name = "user-knn", not from {model.name}.')
        if requests not in self._peers:
            others = self.fitted.trained_on or self.histories
            self._peers[requests] = Peers.find(self.workspace, model, self.fitted.scores, requests, others)
        return self._peers[requests]

    def write_extras(self, requests: str, fallback: Scores, folder: str) -> None:
        """The tables that only some settings call for."""
        if self.catalogue and self.settings.items.text:
            self.write_alternatives(f"{folder}/alternatives")
        if self.settings.input.basket:
            self.write_related(f"{folder}/related_items")
        if self.settings.input.segment:
            self.write_popular(fallback, f"{folder}/popular_items")
        if self.fitted.model.by_similar_users:
            self.peers(requests).write_similar_users(f"{folder}/similar_users")

    def write_similar(self, path: str) -> None:
        """What customers also bought. Only a model that learns from text alone gives its neighbours by text."""
        scores, apart = self.fitted.scores, f"{self.fitted.folder}/{ALSO_BOUGHT}"
        if file_system(apart).exists(apart):
            scores = replace(scores, weights=apart)
        elif isinstance(self.fitted.model, Hybrid):
            # Format 1 kept only the blend.
            shared = read_frame(self.workspace.spark, scores.weights).where("users > 0")
            scores = replace(scores, weights=self.workspace.temp_table())
            write_frame(shared, scores.weights)
        self._write_neighbours(scores, path)

    def write_alternatives(self, path: str) -> None:
        """By the model's own vectors and metric if it is a text model, and by tf-idf cosine otherwise."""
        from recsys_spark.models.words import read_documents

        ids, model, k = self.fitted.ids, self.fitted.model, self.settings.similar.k
        depth = max(_SPARE_ALTERNATIVES * k, 200) if self.selection.per_category else k
        content = (model if isinstance(model, TextModel) else TfIdf()).model_copy(update={"neighbours": depth})
        documents, weights = read_documents(self.workspace, self.catalogue, ids), self.workspace.temp_table()
        vectors = content.vectors(documents.counts)
        content.write_neighbours(self.workspace, vectors, documents.has_text, weights, self.selection.eligible)
        self._write_neighbours(Scores(ids, weights, Background.none(len(ids), len(ids))), path)

    def write_related(self, path: str) -> None:
        from recsys_spark.outputs.related import write_related

        if not self.settings.input.basket:
            raise InputError("Related items need baskets. Name the column in input.basket.")
        categories = None
        if self.catalogue and self.settings.similar.related_across_categories:
            categories = category_numbers(self.catalogue, self.fitted.ids)
        write_related(self.workspace, self.settings, self.log(), self._for_items(), categories, path)

    def write_popular(self, fallback: Scores, path: str) -> None:
        """The list that a new user of each segment gets. A null segment stands for all the others."""
        requests, lists = self.workspace.temp_table(), self.workspace.temp_table()
        newcomers = newcomer_histories(fallback, self.fitted.ids.type)
        tables.write_arrow(newcomers, requests)
        # Nobody has a history, so the model's weights need not be read.
        unused = replace(self.fitted.scores, weights=self.workspace.temp_table())
        tables.write_arrow(WEIGHTS.empty_table(), unused.weights)
        plans.write_lists(self.workspace, requests, unused, fallback, self.selection, lists)
        found = tables.read_arrow(lists).sort_by([("user", "ascending"), ("rank", "ascending")])
        segments = newcomers["segment"].take(found["user"])
        tables.write_arrow(found.select(["rank", "item", "score"]).add_column(0, "segment", segments), path)

    def _for_items(self) -> Selection:
        return replace(self.selection, k=self.settings.similar.k)

    def _write_neighbours(self, scores: Scores, path: str) -> None:
        plans.write_similar(self.workspace, scores, self._for_items(), self.settings.similar.min_users, path)
