"""From a fitted model and histories to lists, under the shop's rules. Nightly runs and the Python API share this."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pyspark.sql import DataFrame

from recsys_spark.engine import plans
from recsys_spark.engine.shape import Scores, Selection
from recsys_spark.engine.workspace import Workspace
from recsys_spark.histories.log import Log
from recsys_spark.models.fitted import Fitted
from recsys_spark.rules.catalogue import Catalogue
from recsys_spark.rules.fallback import write_fallback
from recsys_spark.rules.requests import build_requests
from recsys_spark.rules.selection import select_items
from recsys_spark.settings import Settings
from recsys_spark.storage import tables


@dataclass
class Recommending:
    workspace: Workspace
    settings: Settings
    fitted: Fitted
    catalogue: Catalogue | None
    log: Callable[[], Log]

    @cached_property
    def selection(self) -> Selection:
        rules, k = self.settings.rules, self.settings.recommend.k
        return select_items(self.workspace, self.fitted.ids, rules, k, self.catalogue, self.log)

    def write_fallback(self, histories: str, folder: str) -> Scores:
        users = np.asarray(self.fitted.items["users"])
        return write_fallback(histories, self.fitted.ids, users, self.settings.similar.min_users, folder)

    def write_requests(self, histories: str, path: str, screen: Callable[[DataFrame], DataFrame] | None = None) -> str:
        """The table to score: `path`, or `histories` itself if no setting changes it. `screen` can drop users."""
        users, exclusions = self.settings.recommend.users, self.settings.rules.exclusions
        if not (users or exclusions):
            return histories
        requests = build_requests(
            self.workspace, histories, self.fitted.ids, users, exclusions, self.settings.input.segment
        )
        tables.write_frame(screen(requests) if screen else requests, path)
        return path

    def write_lists(self, requests: str, fallback: Scores, path: str) -> None:
        plans.write_lists(self.workspace, requests, self.fitted.scores, fallback, self.selection, path)

    def write_similar(self, path: str) -> None:
        similar = self.settings.similar
        plans.write_similar(
            self.workspace, self.fitted.scores, replace(self.selection, k=similar.k), similar.min_users, path
        )
