"""The way from the rows that were read to the pairs that count, with what each rule removed."""

from pydantic import BaseModel


class Funnel(BaseModel):
    """`rejected`, `unused` and `removed` have the rows, events and pairs that each step took away, by reason."""

    rows_read: int
    rejected: dict[str, int]
    unused: dict[str, int]
    pairs: int
    removed: dict[str, int]

    @property
    def rows_kept(self) -> int:
        return self.rows_read - sum(self.rejected.values())

    def steps(self) -> list[tuple[str, str]]:
        """A label and a line for each step."""

        def reasons(verb: str, counts: dict[str, int]) -> str:
            return f"; {verb}: " + ", ".join(f"{count:,} {why}" for why, count in counts.items()) if counts else ""

        used, counting = self.rows_kept - sum(self.unused.values()), self.pairs - sum(self.removed.values())
        return [
            ("rows", f"{self.rows_read:,} read, {self.rows_kept:,} kept{reasons('rejected', self.rejected)}"),
            *([("events", f"{used:,} used{reasons('left out', self.unused)}")] if self.unused else []),
            ("pairs", f"{self.pairs:,} distinct, {counting:,} count{reasons('removed', self.removed)}"),
        ]
