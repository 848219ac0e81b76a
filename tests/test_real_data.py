import shutil

import pytest

from tests.helpers import command, read_lists, read_rows, run


@pytest.mark.slow
def test_a_raw_shop_log_whole_and_in_instalments(spark, datasets, tmp_path):
    whole = run(datasets / "online-retail/by-day", tmp_path / "whole").json
    assert (whole["rows_read"], whole["rejected"]) == (541_909, {"no user": 135_080})
    lists = read_lists(whole["recommendations"])
    assert len(lists) == 4372 and {len(items) for items in lists.values()} == {10}
    assert command("verify", "--warehouse", tmp_path / "whole").status == 0

    days, inbox = sorted((datasets / "online-retail/by-day").iterdir()), tmp_path / "inbox"
    inbox.mkdir()

    def deliver(files):
        for file in files:
            shutil.copyfile(file, inbox / file.name)

    def ingest():
        assert command("ingest", "--input", inbox, "--warehouse", tmp_path / "parts", "--run-id", "r").status == 0

    deliver(days[:40])
    (inbox / days[3].name).write_text(
        "".join(days[3].read_text().splitlines(keepends=True)[:500]).replace(",22", ",99")
    )
    ingest()
    deliver(days[:3] + days[100:])
    ingest()
    deliver([days[3], *days[40:100]])
    parts = run(inbox, tmp_path / "parts").json
    assert parts["rows_read"] == 541_909
    assert read_rows(parts["recommendations"]) == read_rows(whole["recommendations"])


def test_ratings_need_no_settings(spark, datasets, tmp_path):
    summary = run(
        datasets / "ml-latest-small/ratings.csv", tmp_path, items__path=datasets / "ml-latest-small/movies.csv"
    ).json
    assert summary["columns"] == {"user": "userId", "item": "movieId", "timestamp": "timestamp", "rating": "rating"}
    assert (summary["rows_read"], summary["lists"]["rows"]) == (100_004, 6710)
    assert any("below 2.75" in note for note in summary["notes"])
    assert all(
        row["title"] for row in command("show", "--warehouse", tmp_path, "--user", 1, "--json").json["recommendations"]
    )
