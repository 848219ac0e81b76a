"""Finding the settings that were given and cannot take effect."""

from collections.abc import Iterable, Mapping
from typing import Any

from recsys_spark.errors import InputError
from recsys_spark.rules.settings import ItemsSettings
from recsys_spark.settings.sections import Given, Settings, setting_of


def differing(keys: Iterable[str], wanted: Settings, stored: Mapping[str, Any]) -> list[str]:
    """Those of the `keys` for which `wanted` has another value than the settings that a run stored."""
    dumped, settings = wanted.model_dump(mode="json"), dict.fromkeys(map(setting_of, keys))
    return [
        key
        for key in settings
        for section, name in [key.split(".")]
        if section != "spark" and dumped[section].get(name) != stored[section].get(name)
    ]


def refuse_sections(given: Given, idle: Iterable[str], command: str) -> None:
    """Refuse the settings that `command` cannot act on. `idle` has their sections, or their keys."""
    for key in given:
        if any(f"{key}.".startswith(f"{name}.") for name in idle):
            remedy = "Set it on your Spark session" if key.startswith("spark.") else "Leave it out"
            raise InputError(f"{key} has no effect on {command}. {remedy}.")


def refuse_idle(settings: Settings) -> None:
    """Refuse a setting of a new run that another setting leaves with nothing to act on."""
    needs = {f"items.{name}": ("items.path", settings.items.path) for name in ItemsSettings.model_fields}
    needs["input.tables"] = ("input.select", settings.input.select)
    needs |= {f"model.{name}": ("another model", None) for name in settings.model.idle_settings}
    for key, (other, value) in needs.items():
        section, name = key.split(".")
        group = getattr(settings, section)
        if not value and getattr(group, name) != type(group).model_fields[name].default:
            raise InputError(f"{key} has no effect without {other}.")
