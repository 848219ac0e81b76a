"""The kinds of sink. Each is the module of its name, with the functions `prepare`, `mirror` and `purge`."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType

from recsys_spark.warehouse.records import State

# Whether a warehouse has ever published to it.
SINKS: dict[str, Callable[[State], object]] = {
    "delta": lambda state: state.delta or state.former_delta,
}


def prepared_sinks(state: State) -> list[ModuleType]:
    """Those in use, each of which has stopped if it cannot be reached. The others are not even imported."""
    sinks = [import_module(f"{__package__}.{name}") for name, is_used in SINKS.items() if is_used(state)]
    for sink in sinks:
        sink.prepare()
    return sinks
