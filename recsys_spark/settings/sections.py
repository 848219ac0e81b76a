"""The sections of the settings, and checking what was given against them."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, get_origin

from pydantic import BaseModel, Field, SerializeAsAny, ValidationError

from recsys_spark.errors import InputError
from recsys_spark.histories.settings import FeedbackSettings, HistorySettings
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.models.base import Model
from recsys_spark.models.bayes.multinomial import Multinomial
from recsys_spark.models.registry import MODELS, find_model, model_names
from recsys_spark.rules.settings import ItemsSettings, RecommendSettings, RulesSettings, SimilarSettings
from recsys_spark.section import Section
from recsys_spark.settings.publishing import GateSettings, PublishSettings
from recsys_spark.spark.settings import EngineSettings
from recsys_spark.storage.files import refuse_credentials

# Settings as given, by their dotted keys: {"model.name": "cosine"}.
Given = dict[str, Any]
DEFAULT_MODEL = "multinomial"
# Of the temporary views that stand in for DataFrames.
VIEW_PREFIX = "recsys_spark_"


class Settings(Section):
    input: InputSettings = Field(default_factory=InputSettings)
    feedback: FeedbackSettings = Field(default_factory=FeedbackSettings)
    history: HistorySettings = Field(default_factory=HistorySettings)
    items: ItemsSettings = Field(default_factory=ItemsSettings)
    model: SerializeAsAny[Model] = Field(default_factory=Multinomial)
    recommend: RecommendSettings = Field(default_factory=RecommendSettings)
    rules: RulesSettings = Field(default_factory=RulesSettings)
    similar: SimilarSettings = Field(default_factory=SimilarSettings)
    gate: GateSettings = Field(default_factory=GateSettings)
    publish: PublishSettings = Field(default_factory=PublishSettings)
    engine: EngineSettings = Field(default_factory=EngineSettings)
    # Never stored or printed, since it can hold keys.
    spark: dict[str, str] = Field({}, exclude=True, repr=False)


def setting_of(key: str) -> str:
    """Without the entry of a table: `feedback.events` for `feedback.events.view`."""
    return ".".join(key.split(".")[:2])


def flatten(tree: Mapping[str, Any]) -> Given:
    def leaves(branch: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in branch.items():
            if isinstance(value, Mapping):
                yield from leaves(value, f"{prefix}{key}.")
            elif value is not None:
                yield f"{prefix}{key}", str(value) if isinstance(value, Path) else value

    return dict(leaves(tree, ""))


def resolve(given: Mapping[str, Any]) -> Settings:
    """Check dotted or nested settings, and fill in the defaults."""
    sections: dict[str, dict[str, Any]] = {name: {} for name in Settings.model_fields}
    flat = flatten(given)
    kinds = section_kinds(model_kind(flat.get("model.name", DEFAULT_MODEL)))
    for key, value in flat.items():
        section, _, rest = key.partition(".")
        if section == "spark" and rest:
            name = rest if rest.startswith("spark.") else key
            sections["spark"][name] = str(value).lower() if isinstance(value, bool) else str(value)
            continue
        field, _, entry = rest.partition(".")
        if section not in kinds or field not in kinds[section].model_fields:
            raise InputError(_unknown_key(key, kinds))
        if isinstance(value, str):
            refuse_credentials(value)
        if entry and get_origin(kinds[section].model_fields[field].annotation) is not dict:
            raise InputError(_unknown_key(key, kinds))
        if entry:
            earlier = sections[section].get(field)
            value = {**(earlier if isinstance(earlier, dict) else {}), entry: value}
        sections[section][field] = value
    settings = Settings(
        spark=sections["spark"], **{name: build_section(name, kind, sections[name]) for name, kind in kinds.items()}
    )
    _check_together(settings)
    return settings


def storable(given: Given) -> Given:
    """Without Spark's settings, which can hold keys, and the views that stood in for DataFrames."""
    return {key: value for key, value in given.items() if not (key.startswith("spark.") or is_view(value))}


def is_view(value: Any) -> bool:
    return str(value).startswith(f"table:{VIEW_PREFIX}")


def model_kind(name: Any) -> type[Model]:
    kind = find_model(name) if isinstance(name, str) else None
    if kind is None:
        names = model_names()
        raise InputError(
            f"model.name = {name!r} is no model.{_hint(str(name), names)} The models are {', '.join(names)}."
        )
    return kind


def section_kinds(model: type[Model]) -> dict[str, Any]:
    kinds = {name: field.annotation for name, field in Settings.model_fields.items() if name != "spark"}
    return kinds | {"model": model}


def build_section(section: str, kind: type[BaseModel], values: dict[str, Any]) -> Any:
    try:
        return kind(**values)
    except ValidationError as error:
        problems = error.errors()
        field = problems[0]["loc"][:1]
        needs = [
            problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
            for problem in problems
            if problem["loc"][:1] == field
        ]
        if not field:
            raise InputError(f"Bad {section} settings: {needs[0]}.") from None
        limits = _limits(kind, str(field[0]))
        wanted = ", or ".join(dict.fromkeys(needs))
        raise InputError(f"{section}.{field[0]} = {values[str(field[0])]!r} {wanted}{limits}.") from None


def _limits(kind: type[BaseModel], field: str) -> str:
    schema = kind.model_json_schema()["properties"][field]
    words = {"minimum": "at least", "exclusiveMinimum": "above", "maximum": "at most"}
    bounds = [
        f"{word} {option[key]:g}"
        for option in schema.get("anyOf", [schema])
        for key, word in words.items()
        if key in option
    ]
    return f" (the range is {' and '.join(bounds)})" if bounds else ""


def _check_together(settings: Settings) -> None:
    if settings.model.needs_text and not (settings.items.path and settings.items.text):
        raise InputError(f"{settings.model.name} learns from item text. Set items.path and items.text.")
    for name in ("where", "per_category"):
        if getattr(settings.rules, name) and not settings.items.path:
            raise InputError(f"rules.{name} needs a catalogue. Give one in items.path.")
    if settings.similar.related_across_categories and not (settings.items.path and settings.input.basket):
        raise InputError("similar.related_across_categories needs items.path and input.basket.")


def _unknown_key(key: str, kinds: Mapping[str, type[BaseModel]]) -> str:
    field = key.removeprefix("model.")
    owners = [name for name, kind in MODELS.items() if field in kind.model_fields]
    if key.startswith("model.") and owners:
        return f"{key} is a setting of {', '.join(owners)}, and not of {kinds['model'].model_fields['name'].default}."
    known = [f"{section}.{name}" for section, kind in kinds.items() for name in kind.model_fields]
    same_ending = [name for name in known if name.endswith(f".{key.rpartition('.')[2]}")]
    return f"{key} is not a setting.{_hint(key, same_ending or known, 0.0)}"


def _hint(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    nearest = difflib.get_close_matches(word.lower(), list(choices), 1, cutoff)
    return f" Did you mean {nearest[0]}?" if nearest else ""
