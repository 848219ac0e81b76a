"""Globs, matched by one rule on every file system: `*`, `?`, `[a-c]`, `[!a]`, `{a,b}`, and `**` for any folders."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from recsys_spark.errors import InputError
from recsys_spark.storage.base import FileSystem

_WILDCARD = re.compile(r"[*?\[{]")
_INNERMOST_CHOICE = re.compile(r"\{([^{}]*)\}")
_MOST_CHOICES = 10_000


def fixed_part(files: FileSystem, pattern: str) -> str:
    """The path that is spelt out before any wildcard. A path that exists is no glob, whatever characters it holds."""
    if not _WILDCARD.search(pattern) or files.exists(pattern):
        return pattern
    folder = _WILDCARD.split(pattern)[0].rpartition("/")[0]
    for name in pattern[len(folder) + 1 :].split("/")[:-1]:
        if not files.exists(f"{folder}/{name}"):
            break
        folder = f"{folder}/{name}"
    return folder


def matches(files: FileSystem, pattern: str) -> list[str]:
    """The files and folders that `pattern` stands for, sorted."""
    folder = fixed_part(files, pattern)
    if folder == pattern:
        return [pattern] if files.exists(pattern) else []
    rests = _expand_choices(pattern[len(folder) + 1 :])
    return sorted({found for rest in rests for found in _descend(files, folder, list(filter(None, rest.split("/"))))})


def _expand_choices(pattern: str) -> set[str]:
    done, waiting = set(), [pattern]
    while waiting:
        text = waiting.pop()
        if choice := _INNERMOST_CHOICE.search(text):
            waiting += [text[: choice.start()] + option + text[choice.end() :] for option in choice[1].split(",")]
        else:
            done.add(text)
        if len(done) + len(waiting) > _MOST_CHOICES:
            raise InputError(f"The braces in {pattern} stand for more than {_MOST_CHOICES:,} paths.")
    return done


def _descend(files: FileSystem, folder: str, steps: list[str]) -> Iterator[str]:
    if not steps:
        yield folder
        return
    step, *rest = steps
    if step == "**":
        yield from _descend(files, folder, rest)
    for name in files.names(folder or "/") if rest or step != "**" else []:
        if step == "**":
            yield from _descend(files, f"{folder}/{name}", steps)
        elif name == step or fnmatchcase(name, step.replace("[^", "[!")):
            yield from _descend(files, f"{folder}/{name}", rest)
