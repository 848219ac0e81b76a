"""An export that passed through floats writes the id 17850 as 17850.0. People who type that id do not."""

import re
from collections.abc import Iterable

WHOLE_NUMBER = r"^(-?\d+)(\.0+)?$"


def spellings(ids: Iterable[str]) -> list[str]:
    """Each id, followed by its other spellings if it is a whole number."""
    matches = ((text, re.match(WHOLE_NUMBER, text)) for text in ids)
    return list(
        dict.fromkeys(
            one for text, match in matches for one in ([text, match[1], f"{match[1]}.0"] if match else [text])
        )
    )
