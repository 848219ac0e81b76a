"""What the outputs of one model share: the rules, the fallback and the users to score, each worked out once."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from pyspark.sql import DataFrame

from recsys_spark.engine import plans
from recsys_spark.engine.shape import CandidateFilter, Scores
from recsys_spark.errors import InputError
from recsys_spark.histories.log import Log
from recsys_spark.models.fitted import Fitted
from recsys_spark.rules.catalogue import Catalogue
from recsys_spark.rules.eligibility import filter_items
from recsys_spark.rules.fallback import read_fallback, write_fallback
from recsys_spark.rules.requests import build_requests
from recsys_spark.settings.sections import Settings
from recsys_spark.spark.frames import write_frame
from recsys_spark.spark.workspace import Workspace

if TYPE_CHECKING:
    from recsys_spark.models.knn.peers import Peers


@dataclass
class Recommending:
    workspace: Workspace
    settings: Settings
    fitted: Fitted
    catalogue: Catalogue | None
    log: Callable[[], Log]
    # Those that requests are drawn from. Similar users are looked for here, unless the model was only just fitted.
    histories: str | None = None
    # For each file that a rule has read: its rows, and those of them that name something in the log.
    rule_sizes: dict[str, tuple[int, int]] = field(default_factory=dict, init=False)

    @cached_property
    def candidate_filter(self) -> CandidateFilter:
        rules, k = self.settings.rules, self.settings.recommend.k
        candidate_filter, sizes = filter_items(self.workspace, self.fitted.ids, rules, k, self.catalogue, self.log)
        self.rule_sizes |= sizes
        return candidate_filter

    def refuse_idle_rules(self) -> None:
        """For callers that have no gate. A list that matches nothing lets through just what it was there to stop."""
        for setting in ("rules.block", "rules.exclusions"):
            listed, matched = self.rule_sizes.get(setting, (0, 0))
            if listed and not matched:
                raise InputError(f"None of the {listed:,} rows of {setting} matches an id that the model knows.")

    def write_fallback(self, histories: str, folder: str) -> None:
        users, least = np.asarray(self.fitted.items["users"]), self.settings.similar.min_users
        self.fallback = write_fallback(self.workspace, histories, self.fitted.ids, users, least, folder)

    @cached_property
    def fallback(self) -> Scores:
        """That of `write_fallback`, or else the one stored with the model."""
        return read_fallback(self.fitted.folder)

    def write_requests(self, histories: str, path: str, screen: Callable[[DataFrame], DataFrame] | None = None) -> None:
        """Nothing is written if no setting changes `histories`. `screen` can drop users."""
        users, exclusions = self.settings.recommend.users, self.settings.rules.exclusions
        self.requests = path if users or exclusions else histories
        if users or exclusions:
            segments = self.settings.input.names("segment") or ()
            requests, sizes = build_requests(self.workspace, histories, self.fitted.ids, users, exclusions, segments)
            self.rule_sizes |= sizes
            write_frame(screen(requests) if screen else requests, path)

    @cached_property
    def requests(self) -> str:
        """The table of histories to score: that of `write_requests`, or else one made from `histories`."""
        if self.histories is None:
            raise InputError("A saved model holds no histories. Give the events of the users to score.")
        self.write_requests(self.histories, self.workspace.temp_table())
        return self.requests

    @cached_property
    def peers(self) -> "Peers | None":
        """For a model that scores by similar users."""
        others = self.fitted.trained_on or self.histories
        return self.fitted.model.find_peers(self.workspace, self.requests, others)

    def for_items(self) -> CandidateFilter:
        return replace(self.candidate_filter, k=self.settings.similar.k)

    def write_neighbours(self, scores: Scores, path: str) -> None:
        plans.write_similar(self.workspace, scores, self.for_items(), self.settings.similar.min_users, path)
