"""Spark columns behind numpy's names, so that a formula is written once for both plans."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F


def _on_columns(function: Callable[..., Column]) -> Callable[..., Column]:
    return lambda *values: function(*(value if isinstance(value, Column) else F.lit(value) for value in values))


NAMESPACE: Any = SimpleNamespace(
    log=_on_columns(F.log),
    log1p=_on_columns(F.log1p),
    sqrt=_on_columns(F.sqrt),
    minimum=_on_columns(F.least),
    maximum=_on_columns(F.greatest),
    abs=_on_columns(F.abs),
    power=_on_columns(F.pow),
    where=_on_columns(lambda condition, value, other: F.when(condition, value).otherwise(other)),
)
