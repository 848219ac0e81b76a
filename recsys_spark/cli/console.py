"""What the terminal shows: results on stdout, progress and errors on stderr, and none of Spark's log."""

import json
import logging
import re
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from recsys_spark.errors import InputError
from recsys_spark.spark import progress, session

if TYPE_CHECKING:
    from recsys_spark.storage.outputs import Output

File = TypeVar("File", bound="Output | None")
_SECRET_KEY = re.compile(r"secret|password|token|credential|key|sas", re.IGNORECASE)
_SHORTEST_SECRET = 4


class Console:
    def __init__(self, as_json: bool, verbose: bool) -> None:
        self.as_json, self._verbose = as_json, verbose
        self._has_stdout = True
        self._secrets: list[str] = []
        self._handler = logging.StreamHandler(sys.stderr)

    def __enter__(self) -> "Console":
        log = logging.getLogger("recsys_spark")
        log.setLevel(logging.INFO)
        # spark-submit merges stderr into stdout, where --json promises one object.
        if not (self.as_json and session.is_submitted()):
            log.addHandler(self._handler)
        progress.show_on(sys.stderr if sys.stderr.isatty() and not self._verbose else None)
        if not self._verbose:
            session.silence_jvm()
            warnings.simplefilter("ignore")
            for name in ("py4j", "DataFrameQueryContextLogger", "SQLQueryContextLogger"):
                logging.getLogger(name).addFilter(lambda _record: False)
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger("recsys_spark").removeHandler(self._handler)
        progress.show_on(None)

    def keep_secret(self, properties: dict[str, str]) -> None:
        self._secrets += [
            text for key, text in properties.items() if _SECRET_KEY.search(key) and len(text) >= _SHORTEST_SECRET
        ]

    def output(self, output: File) -> File:
        """Give stdout to a file that the user sent there. The result then goes to stderr."""
        if output is not None and output.is_stdout:
            if self.as_json:
                raise InputError("--json and a file of - cannot both have stdout.")
            self._has_stdout = False
        return output

    def result(self, value: Any, text: str) -> None:
        print(
            json.dumps(value, default=str) if self.as_json else printable(text),
            file=sys.stdout if self._has_stdout else sys.stderr,
        )

    def error(self, message: str) -> None:
        for secret in self._secrets:
            message = message.replace(secret, "***")
        print(f"error: {printable(message)}", file=sys.stderr)


def printable(text: str) -> str:
    """Ids and titles come from files, and must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    cells = [list(header), *([" ".join(str("" if cell is None else cell).split()) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def first_cause(error: Exception) -> str:
    """One line from an error that may have crossed from Python to the JVM and back."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    causes = [
        line.removeprefix("Caused by: ")
        for line in lines
        if re.match(r"(Caused by: |: )?[\w.]+(Error|Exception)\b", line)
    ]
    return (causes[-1].removeprefix(": ") if causes else f"{type(error).__name__}: {lines[0] if lines else ''}")[:600]
