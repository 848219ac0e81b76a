"""The gate judges tonight, and a refusal does not block the nights after it."""

import shutil

import pytest

from tests.helpers import command
from tests.nights import Site, day, days

SIZE = 250


@pytest.fixture(scope="module")
def week(spark, tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("week"))
    site.write("week.csv", days(0, 6, SIZE))
    (site.folder / "block.txt").write_text("i0\n")
    (site.folder / "items.csv").write_text("item,in_stock\n" + "".join(f"i{n},true\n" for n in range(30)))
    (site.folder / "shop.toml").write_text(
        'items.path = "items.csv"\nrules.where = "in_stock"\nrules.block = "block.txt"\n'
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(site.folder)
        assert site.run("--config", "shop.toml", "--run-id", "good").json["published"]
    return site, shutil.copytree(site.folder, tmp_path_factory.mktemp("copy") / "week")


@pytest.fixture
def site(week, monkeypatch):
    site, copy = week
    shutil.rmtree(site.folder)
    monkeypatch.chdir(shutil.copytree(copy, site.folder))
    return site


def night(site, *arguments):
    return site.run("--config", "shop.toml", *arguments)


def assert_refused(site, cause):
    outcome = night(site, "--run-id", "broken")
    assert outcome.status == 3 and cause in outcome.err, outcome.err
    assert site.command("status").json["run_id"] == "good"


def test_a_night_with_no_users_is_refused_again_and_again_and_the_next_is_not(site):
    site.write("7.csv", [("", *row[1:]) for row in day(7, SIZE)])
    assert_refused(site, "0 of tonight's 250 rows were kept")
    assert_refused(site, "no user")
    status = command("status", "--warehouse", site.warehouse).out
    assert "age " in status and "refused since    broken: 0 of tonight's" in status
    site.write("8.csv", day(8, SIZE))
    summary = night(site).json
    assert summary["published"] and (summary["tonight"]["rows"], summary["tonight"]["usual_rows"]) == (SIZE, SIZE)
    assert 0.5 < summary["lists"]["overlap"] < 1 and summary["eligible_items"] == 29


def test_a_night_with_few_rows_is_refused_until_its_file_is_mended(site):
    site.write("7.csv", day(7, SIZE)[:6])
    assert_refused(site, "tonight has 6 rows, where a usual day has 250")
    site.write("7.csv", day(7, SIZE)[:50])
    assert "usual day has 250" in night(site).json["warnings"][0]


def test_a_few_late_rows_are_no_broken_night(site):
    site.write("late.csv", [("u1", "i1", "2026-01-06 12:00:00")] * 5)
    assert night(site).json["warnings"] == []


def test_a_catalogue_that_is_cut_is_refused_and_can_be_forced(site):
    (site.folder / "items.csv").write_text("item,in_stock\n" + "".join(f"i{n},true\n" for n in range(17, 30)))
    assert_refused(site, "the catalogue has 13 items, against 30")
    assert site.command("publish", "--run-id", "broken", "--force").json["published"]
    assert site.command("rollback").json["run_id"] == "good"
    assert [run["status"] for run in site.command("runs").json["runs"]] == ["published", "rolled back"]


@pytest.mark.parametrize(
    ("content", "cause"), [("", "rules.block is empty"), ("I0\n", "none of the 1 rows of rules.block")]
)
def test_a_block_list_that_blocks_nothing_is_refused(site, content, cause):
    (site.folder / "block.txt").write_text(content)
    assert_refused(site, cause)
