"""Failures that users can act on. The command line prints their message alone and exits with their status."""

import json
from collections.abc import Mapping
from typing import Any


class RecsysError(Exception):
    exit_status = 1


class InputError(RecsysError, ValueError):
    """Bad settings or bad input."""

    exit_status = 2


class RefusedError(RecsysError):
    """A run failed its checks, so it was not published."""

    exit_status = 3


def toml_value(value: Any) -> str:
    """A setting's value on one line, as a settings file and `--set` both take it."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{toml_value(key)} = {toml_value(entry)}" for key, entry in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_value, value))}]"
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value, ensure_ascii=False)


def setting_line(key: str, value: Any) -> str:
    """The end of a message: a line of its own, to paste into a settings file."""
    return f"\n    {key} = {toml_value(value)}"
