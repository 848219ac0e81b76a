"""When two spellings are one id. Ingest, rules, `show`, `explain`, `forget` and live scoring all decide it from here.

Ids are stored and published as the log writes them. They are compared in their canonical form:

    where ids are integers    0042, +42, 42.0 and 42 are all 42
    where ids are text        42.0 and 42.00 are 42, as exports that pass through floats write it; 0042 is another id

`parsing.values` applies the same patterns to Spark columns.
"""

import re
from typing import Any

PADDING = " \t\r\n\u00a0\u3000\ufeff"
LONGEST_ID = 4096  # Bytes.
_MOST_ZEROS = 18
WHOLE_NUMBER = rf"^(-?[0-9]+)(?:\.0{{1,{_MOST_ZEROS}}})?$"
INTEGER = r"^([+-]?[0-9]+)(?:\.0*)?$"


def canonical(given: Any, are_integers: bool) -> str | None:
    """The form in which an id is compared, or None if no id of that type can be meant.

    >>> canonical(" 0042.0", are_integers=True), canonical("0042.0", are_integers=False)
    ('42', '0042')
    """
    text = str(given).strip(PADDING)
    if not text or len(text) > LONGEST_ID:
        return None
    number = re.match(INTEGER if are_integers else WHOLE_NUMBER, text)
    if not are_integers:
        return number[1] if number else text
    return str(int(number[1])) if number and -(2**63) <= int(number[1]) < 2**63 else None


def spellings(given: Any, are_integers: bool) -> list[str]:
    """Every way in which a log could have stored this id, the likeliest first."""
    form = canonical(given, are_integers)
    if form is None:
        return []
    if are_integers or not re.match(WHOLE_NUMBER, form):
        return [form]
    decimals = (f"{form}.{'0' * zeros}" for zeros in range(1, _MOST_ZEROS + 1))
    return list(dict.fromkeys([str(given).strip(PADDING), form, *decimals]))
