"""Print docs/settings.md, from the settings' own declarations. Run it with `make docs`."""

import json
from collections import defaultdict

from pydantic.fields import FieldInfo

from recsys_spark.models.registry import MODELS
from recsys_spark.settings.sections import section_kinds

INTRODUCTION = """# Settings

Give settings in a TOML file with `--config`, or one at a time with `--set KEY=VALUE`, which wins over the file and
takes a TOML value or a bare word. Several files are merged, and the later wins. An unknown key or a value out of range
stops the command before Spark starts. Paths are relative to the working folder. [conf/shop.toml](../conf/shop.toml) is
an example.

The stages of a run remember the settings that earlier stages were given. A new run remembers only
[how its log is read](input.md#columns). A setting that cannot apply is refused: one that an earlier stage has decided,
one that needs a column which the log lacks, or a `--set` for a command that only reads a run. Such a command may
still be given the run's own settings file.

Keys that start with `spark.` are Spark properties, such as `--set spark.driver.memory=8g`, or a `[spark]` table. They
are never stored or printed, so credentials belong there. A path with a password or a token in it is refused.
"""


def default(field: FieldInfo) -> str:
    return "unset" if field.default is None else f"`{json.dumps(field.default)}`"


def meaning(field: FieldInfo) -> str:
    choices = [f"`{choice}`" for choice in getattr(field.annotation, "__args__", ()) if isinstance(choice, str)]
    text = f"{field.description} One of {', '.join(choices)}." if choices else str(field.description)
    return text.replace("|", "\\|")


def model_rows() -> list[str]:
    owners: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, kind in MODELS.items():
        for key, field in kind.model_fields.items():
            if key != "name":
                owners[key][default(field), meaning(field)].append(name)
    return [
        f"| `model.{key}` | {'all' if len(names) == len(MODELS) else ', '.join(names)} | {value} | {text} |"
        for key, variants in owners.items()
        for (value, text), names in variants.items()
    ]


print(INTRODUCTION, end="")
for section, kind in section_kinds(MODELS["multinomial"]).items():
    print(f"\n## {section}\n")
    if section == "model":
        print(f"`model.name` is one of {', '.join(f'`{name}`' for name in MODELS)}. The first is the default.\n")
        print("| Setting | Models | Default | Meaning |\n|---|---|---|---|", *model_rows(), sep="\n")
    else:
        rows = [
            f"| `{section}.{key}` | {default(field)} | {meaning(field)} |" for key, field in kind.model_fields.items()
        ]
        print("| Setting | Default | Meaning |\n|---|---|---|", *rows, sep="\n")
