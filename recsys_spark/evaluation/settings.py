"""What to compare, and how. Importing this does not import Spark."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from recsys_spark.errors import InputError
from recsys_spark.models.registry import model_names
from recsys_spark.rules.settings import LONGEST_LIST
from recsys_spark.section import Section
from recsys_spark.settings.conflicts import refuse_idle, refuse_sections
from recsys_spark.settings.loading import read_given
from recsys_spark.settings.sections import DEFAULT_MODEL, Given, Settings, build_section, flatten, model_kind, resolve
from recsys_spark.times import as_instant

SplitName = Literal["auto", "temporal", "leave-last-out", "random", "users"]
# A model's name, a settings file, or settings.
Entry = str | Path | Mapping[str, Any]

_BASELINES = ("cosine", "popular")
# These decide which items are the right answers, so models can be compared only where they agree.
_SHARED = ("input.", "feedback.", "rules.repeats")


class Protocol(Section):
    split: SplitName = Field("auto", description="`auto` is `temporal` if the log has times, and otherwise `random`.")
    share: float = Field(0.2, gt=0, lt=1, description="The share of the events, pairs or users that is held out.")
    cutoff: datetime | None = Field(None, description="Where a temporal split falls. Unset: found from `share`.")
    seed: int = Field(1, ge=0, lt=2**31, description="Chooses the random splits and the sample of users.")
    k: int | None = Field(None, ge=1, le=LONGEST_LIST, description="The length of the lists. Unset: `recommend.k`.")
    sample: int | None = Field(None, ge=1, lt=2**31, description="The most users to score. Unset: all.")

    @field_validator("cutoff", mode="before")
    @classmethod
    def _assume_utc(cls, cutoff: Any) -> datetime | None:
        return cutoff and as_instant(cutoff)

    @model_validator(mode="after")
    def _check_cutoff(self) -> "Protocol":
        if self.cutoff and self.split not in ("auto", "temporal"):
            raise ValueError(f"a cutoff belongs to the temporal split, and not to {self.split}")
        if self.split == "leave-last-out" and "share" in self.model_fields_set:
            raise ValueError("leave-last-out holds out one item of each user, and takes no share")
        return self

    @staticmethod
    def of(**options: Any) -> "Protocol":
        return build_section(
            "evaluation", Protocol, {key: value for key, value in options.items() if value is not None}
        )

    def refuse_split(self, given: str) -> None:
        if self.split != "auto" or self.cutoff or "share" in self.model_fields_set:
            raise InputError(
                f"The {given} events are the split. Give either them, or a split with its share or cutoff."
            )


def with_model(given: Given, name: str) -> Given:
    """The settings for another model, without those that belong to the configured one."""
    is_configured = given.get("model.name", DEFAULT_MODEL) == name
    kept = {key: value for key, value in given.items() if is_configured or not key.startswith("model.")}
    return kept | {"model.name": name}


def contenders(given: Given, models: Sequence[str | Path] | Mapping[str, Entry] | None) -> dict[str, Settings]:
    """Each model's whole settings, by its label. By default: the configured model and the baselines."""
    entries: Mapping[str, Entry]
    if isinstance(models, Mapping):
        entries = models
    else:
        listed = [models] if isinstance(models, str | Path) else models
        entries = {str(entry): entry for entry in listed or (resolve(given).model.name, *_BASELINES)}
    if not entries:
        raise InputError("Name at least one model.")
    own = {label: _given_by(entry, given) for label, entry in entries.items()}
    shared = {key: value for settings in own.values() for key, value in settings.items() if key.startswith(_SHARED)}
    for label, settings in own.items():
        for key, value in shared.items():
            if settings.get(key, value) != value:
                raise InputError(f"{label} differs from another model in {key}, which decides the right answers.")
    return {label: resolve(settings | shared) for label, settings in own.items()}


def _given_by(entry: Entry, given: Given) -> Given:
    if isinstance(entry, Mapping):
        own = flatten(entry)
    elif entry in model_names() or not (Path(entry).suffix or Path(entry).is_file()):
        model_kind(str(entry))
        return with_model(given, str(entry))
    else:
        own = read_given([entry])
    return {key: value for key, value in given.items() if not key.startswith("model.")} | own


def refuse_unused(given: Given, models: Collection[Settings], protocol: Protocol) -> None:
    """Refuse what `evaluate` was given in so many words, and cannot act on."""
    refuse_sections(
        given, ("gate", "publish", "similar", "recommend.users", *["recommend.k"] * bool(protocol.k)), "`evaluate`"
    )
    if protocol.cutoff and "share" in protocol.model_fields_set:
        raise InputError("A cutoff decides the share that is held out. Give only one of them.")
    for key in (key for key in given if key.startswith("model.")):
        if not any(settings.model.model_dump().get(key.removeprefix("model.")) == given[key] for settings in models):
            raise InputError(f"{key} applies to none of the models that are compared. Set model.name to its model.")
    for settings in models:
        refuse_idle(settings)
