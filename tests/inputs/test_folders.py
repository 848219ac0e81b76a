"""No byte of the input is passed over uncounted, and no file unnamed."""

import json
from collections import Counter

import pyarrow.parquet as pq
import pytest

from tests.helpers import command, random_log
from tests.nights import day, days, stored_rows

OBJECTS = [json.dumps({"user": user, "item": f'{item} }}{{ \\"', "time": time}) for user, item, time in day(0)]


def test_json_objects_are_all_read_however_they_are_laid_out(site):
    halves = [",".join(half) for half in (OBJECTS[:30], OBJECTS[30:])]
    layouts = {
        "glued": "".join(OBJECTS),
        "glued-lines": "\n".join(" ".join(OBJECTS[n : n + 20]) for n in (0, 20, 40)),
        "two-arrays": "[{}]\n[{}]".format(*halves),
        "indented": "\n".join(json.dumps(json.loads(one), indent=2) for one in OBJECTS),
        "array": json.dumps(list(map(json.loads, OBJECTS)), indent=1),
    }
    for name, text in layouts.items():
        site.write(f"{name}.json", text)
    assert site.ingest().json["rejected"] == {}
    assert site.stored() == Counter(tuple(json.loads(one).values()) for one in OBJECTS * len(layouts))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"[{','.join(OBJECTS)}", "ends in the middle"),
        (OBJECTS[0] + OBJECTS[1][:12] + "".join(OBJECTS[2:]), "broken"),
    ],
    ids=["array", "glued"],
)
def test_json_that_is_cut_short_stops(site, text, cause):
    site.write("log.json", text)
    site.stops("log.json", cause)


def test_our_own_exports_are_not_events(site):
    site.write("log.csv", days(0, 1))
    site.run()
    for name, options in {
        "a.csv": [],
        "b.jsonl": ["--wide"],
        "c.parquet": ["--table", "similar_items"],
        "d.csv": ["--wide"],
    }.items():
        assert site.command("export", "--output", site.logs / name, *options).status == 0
    summary = site.ingest().json
    assert summary["rows_read"] == 120
    assert [note["outcome"] for note in summary["files"]] == ["passed over as an export of recommendations"] * 4


def test_files_named_like_documents_are_read_and_the_others_are_named(site):
    for number, name in enumerate(("license_orders.csv", "notice_clicks.csv", "readme_views.csv")):
        site.write(name, day(number))
    skipped = ["README.md", "LICENSE", "_draft.csv", "_SUCCESS", "upload.csv.part", "_temporary/0/a.csv"]
    for name in skipped:
        site.write(name, day(9))
    outcome = command("ingest", "--input", site.logs, "--warehouse", site.warehouse)
    assert site.stored() == Counter(days(0, 2))
    assert all(name.partition("/")[0] in outcome.out for name in skipped)


def test_rows_above_a_header_are_not_taken_for_titles(site):
    site.write("log.csv", [*day(0)[1:10], ("user", "item", "time"), *day(1)], ",".join(day(0)[0]))
    site.stops("above its header")


@pytest.mark.parametrize(
    ("pattern", "numbers"), [("**/*.csv", [0, 1, 2, 3]), ("{a,b}.csv", [0, 1]), ("202?/dt=*", [2])]
)
def test_a_glob_means_the_same_on_every_file_system(site, remote, pattern, numbers):
    for number, name in enumerate(("a.csv", "b.csv", "2026/dt=1/c.csv", "2026/deep/er/d.csv")):
        site.write(name, day(number))
    for place, root in enumerate((site.folder, remote)):
        warehouse = site.folder / f"warehouse-{place}"
        outcome = command("ingest", "--input", f"{root}/logs/{pattern}", "--warehouse", warehouse)
        assert outcome.status == 0, outcome.err
        assert stored_rows(warehouse) == Counter(row for number in numbers for row in day(number))


def test_only_the_committed_files_of_a_stream_are_read(site):
    site.write("part-0-aaa.csv", day(0))
    site.write("part-1-orphan.csv", day(1))
    site.write("_spark_metadata/0", 'v1\n{"path":"file:///elsewhere/part-0-aaa.csv","action":"add"}')
    for path in (site.logs, site.logs / "*.csv"):
        assert any("part-1-orphan.csv" in note for note in site.ingest(input=path).json["notes"])
    assert site.stored() == Counter(day(0))


@pytest.mark.parametrize(
    ("mark", "kind"),
    [(".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg"), ("_delta_log/0.json", "Delta")],
)
def test_the_files_of_a_table_format_are_not_read_as_a_folder(site, mark, kind):
    site.write(f"table/{mark}", "{}")
    (site.logs / "table/data/day=1").mkdir(parents=True)
    pq.write_table(random_log(), site.logs / "table/data/day=1/part-0.parquet")
    for path in ("", "table/data", "table/data/day=1/*.parquet"):
        site.stops(kind, input=site.logs / path)
