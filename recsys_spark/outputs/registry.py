"""The tables that a run can have. Each is the module of its name, with a function `write(job, path)`."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recsys_spark.outputs.recommending import Recommending

# Whether a run has the table.
OUTPUTS: dict[str, Callable[[Recommending], object]] = {
    "recommendations": lambda job: True,
    "similar_items": lambda job: True,
    "alternatives": lambda job: job.catalogue and job.settings.items.text,
    "related_items": lambda job: job.settings.input.basket,
    "similar_users": lambda job: job.peers,
    "popular_items": lambda job: job.settings.input.segment,
}


def write_output(name: str, job: Recommending, path: str) -> None:
    """The module is imported only now, so that reading a run's summary loads no Spark."""
    import_module(f"{__package__}.{name}").write(job, path)
