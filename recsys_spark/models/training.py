"""What a model can learn from."""

from collections.abc import Callable
from functools import cached_property

from recsys_spark.engine import plans
from recsys_spark.engine.counts import Counter
from recsys_spark.histories.log import Log
from recsys_spark.rules.catalogue import Catalogue
from recsys_spark.spark.workspace import Workspace


class Training:
    """Fitting several models on one of these reuses its packed histories and item counts.

    `histories` is a stored table. `log` gives the events behind it, for the models that need order or baskets.
    """

    def __init__(
        self, workspace: Workspace, histories: str, log: Callable[[], Log], catalogue: Catalogue | None
    ) -> None:
        self.workspace = workspace
        self.histories = histories
        self.log = log
        self.catalogue = catalogue

    @cached_property
    def counter(self) -> Counter:
        return plans.counter(self.workspace, self.histories, self.catalogue.ids if self.catalogue else None)
