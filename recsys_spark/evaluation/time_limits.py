"""Conditions that end a log at a fixed date. They suit an experiment, and would freeze a nightly run at that date."""

import re

_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|\w+|\S""")
_DATE = (
    r"(?:(?:date|timestamp|to_date|to_timestamp)\s*\(?\s*)?"
    r"""(?:['"](?:19|20)\d\d[-/]?\d\d|(?:19|20)\d\d(?:[01]\d[0-3]\d)?\b|1\d{9}(?:\d{3}){0,3}\b)"""
)
_TIME_WORDS = r"(?:time|date|day|dt|ts|year|month|dat|[_ ]at|epoch|created)"


def ends_at_a_date(sql: str, time_columns: list[str]) -> bool:
    """Whether the SQL holds a time to be at or before a fixed one. A lower bound lets new events in."""
    names = "|".join([_TIME_WORDS, *map(re.escape, time_columns)])
    column = rf"(?:{names})[\w`]*(?:\s+as\s+\w+)?[\s)`]*"
    is_before = rf"{column}(?:<=?|==?|between|in\s*\(|like)\s*{_DATE}|{_DATE}[^<>=]*(?:>=?|==?)\s*[\w`( ]*?{column}"
    negated = rf"\bnot\s*\(?[\w`( ]*?{column}>=?\s*{_DATE}"
    return bool(re.search(f"{is_before}|{negated}", sql, re.IGNORECASE))


def without_end_date(condition: str, time_columns: list[str]) -> str | None:
    """The condition without those of its parts, joined by AND, that end at a date. None if nothing is left."""
    kept = [part for part in _conjuncts(condition) if not ends_at_a_date(part, time_columns)]
    return " AND ".join(kept) or None


def _conjuncts(condition: str) -> list[str]:
    condition = condition.strip()
    cuts, depth, in_between, closes_early = [0], 0, False, False
    for token in _TOKEN.finditer(condition):
        word = token[0].lower()
        depth += (word in ("(", "case")) - (word in (")", "end"))
        closes_early |= not depth and token.end() < len(condition)
        if depth or word not in ("and", "or", "between"):
            continue
        if word == "or":
            return [f"({condition})"]
        if word == "and" and not in_between:
            cuts += [token.start(), token.end()]
        in_between = word == "between"
    if condition.startswith("(") and not closes_early:
        return _conjuncts(condition[1:-1])
    parts = [condition[start:end].strip() for start, end in zip(cuts[::2], [*cuts[1::2], None], strict=True)]
    return parts if len(parts) == 1 else [inner for part in parts for inner in _conjuncts(part)]
