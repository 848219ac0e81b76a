"""A real shop's nights, one file at a time, through Christmas."""

import pandas as pd
import pytest

pytestmark = pytest.mark.slow

NIGHTS = 62


def test_no_ordinary_night_is_refused_and_each_broken_one_is(site, datasets):
    files = sorted((datasets / "online-retail/by-day").glob("*.csv"))[:NIGHTS]
    titles = pd.read_parquet(datasets / "online-retail/items.parquet")
    site.logs.mkdir()
    catalogue = site.folder / "items.parquet"
    titles.to_parquet(catalogue)

    def night(file, rows=None):
        if rows is None:
            (site.logs / file.name).write_bytes(file.read_bytes())
        else:
            rows.to_csv(site.logs / file.name, index=False)
        as_of = pd.Timestamp(file.stem) + pd.Timedelta(days=1)
        return site.run("--as-of", as_of.date(), items__path=catalogue, rules__where="title IS NOT NULL")

    for number, file in enumerate(files):
        rows = pd.read_csv(file, dtype=str)
        if number == 26:
            assert "were rejected as no user" in night(file, rows.assign(CustomerID=None)).err
        elif number == 40:
            outcome = night(file, rows[:39])
            assert outcome.status == 3 and "tonight has 39 rows" in outcome.err
        elif number == 52:
            titles[: int(0.42 * len(titles))].to_parquet(catalogue)
            outcome = night(file)
            assert outcome.status == 3 and "the catalogue has" in outcome.err
            titles.to_parquet(catalogue)
        outcome = night(file)
        assert outcome.status == 0 and outcome.json["published"], f"{file.name}: {outcome.err}"
    assert outcome.json["rows_read"] == sum(len(pd.read_csv(file)) for file in files)
