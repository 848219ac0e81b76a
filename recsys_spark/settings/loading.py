"""Reading settings from TOML files and KEY=VALUE overrides."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomli

from recsys_spark.errors import InputError
from recsys_spark.settings.sections import DEFAULT_MODEL, Given, flatten, model_kind, setting_of


def read_given(configs: Iterable[str | Path], overrides: Iterable[str] = ()) -> Given:
    """Each file and each override wins over those before it."""
    given: Given = {}
    for config in configs:
        try:
            given = layered(given, flatten(tomli.loads(Path(config).read_text(encoding="utf-8-sig"))))
        except (OSError, UnicodeError, tomli.TOMLDecodeError) as error:
            raise InputError(
                f"The settings file {config} cannot be read: {getattr(error, 'strerror', error)}."
            ) from None
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError("--set takes KEY=VALUE, such as --set recommend.k=20.")
        key = key.strip()
        given = {
            old: value for old, value in given.items() if not old.startswith(f"{key}.") or key.startswith("spark.")
        }
        given |= flatten({key: _toml_value_or_word(text)})
    return given


def layered(earlier: Given, later: Given) -> Given:
    """A table such as `feedback.events` is replaced whole, and another model takes only the settings that it has."""
    replaced = {setting_of(key) for key in later if not key.startswith("spark.")}
    kept = {key: value for key, value in earlier.items() if setting_of(key) not in replaced}
    if later.get("model.name", DEFAULT_MODEL) != earlier.get("model.name", DEFAULT_MODEL) and "model.name" in later:
        fields = model_kind(later["model.name"]).model_fields
        kept = {key: value for key, value in kept.items() if key.removeprefix("model.") in (key, *fields)}
    return kept | later


def _toml_value_or_word(text: str) -> Any:
    try:
        value = tomli.loads(f"value = {text}")["value"]
    except tomli.TOMLDecodeError:
        return text
    is_cut_short = "#" in text and not text.lstrip().startswith(("'", '"', "[", "{"))
    return value if isinstance(value, str | int | float | list | dict) and not is_cut_short else text
