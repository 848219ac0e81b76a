import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recsys_spark.nightly.publishing import retain
from recsys_spark.storage import tables
from recsys_spark.warehouse.store import Warehouse
from tests.helpers import command, read_lists


def test_stages_share_a_run_and_can_each_be_repeated(shop):
    first = shop.lists()
    assert shop.command("ingest", "--input", shop.logs, "--run-id", "staged", recommend__k=3).status == 0
    for stage in ("train", "recommend", "check", "publish"):
        assert shop.status()["run_id"] == "first"
        if stage != "publish":
            assert shop.command("publish", "--run-id", "staged").status == 2
        for _ in range(2):
            assert shop.command(stage, "--run-id", "staged", *["--force"] * (stage == "check")).status == 0
    assert shop.lists() == {user: items[:3] for user, items in first.items()}
    assert json.loads((Path(shop.status()["recommendations"]).parent / "manifest.json").read_text())["id"] == "staged"


@pytest.mark.parametrize(
    ("setting", "content", "reason", "forced"),
    [
        ("recommend__users", "user\nu1\nu2\n", "2 users", 0),
        ("rules__allow", "item\n" + "\n".join(f"i{n}" for n in range(28, 40)), "distinct items", 0),
        ("rules__allow", "item\nnone\n", "no recommendations", 3),
    ],
)
def test_the_gate_refuses_a_shrunken_run(shop, tmp_path, setting, content, reason, forced):
    (tmp_path / "list.csv").write_text(content)
    outcome = shop.run("--run-id", "next", **{setting: tmp_path / "list.csv"})
    assert outcome.status == 3 and reason in outcome.err
    assert shop.command("publish", "--run-id", "next").status == 3
    assert shop.command("rollback", "--run-id", "next").status == 2
    assert shop.status()["run_id"] == "first"
    assert shop.command("check", "--run-id", "next", "--force").status == forced


def test_a_dead_feed_is_refused_and_a_backfill_replaces_nothing(shop):
    dead = shop.run("--as-of", "2026-01-09")
    assert dead.status == 3 and "feed" in dead.err
    backfill = shop.run("--as-of", "2026-01-02", "--force").json
    assert (backfill["status"], backfill["newest_event"][:10]) == ("backfill", "2026-01-01")
    assert shop.status()["run_id"] == "first"


def test_a_run_that_was_overtaken_replaces_nothing(shop):
    shop.command("ingest", "--input", shop.logs, "--run-id", "slow")
    shop.deliver(3)
    shop.run("--run-id", "newer")
    outcomes = [shop.command(stage, "--run-id", "slow") for stage in ("train", "recommend", "check", "publish")]
    assert (outcomes[-1].json["status"], shop.status()["run_id"]) == ("backfill", "newer")


def test_a_reused_model_meets_todays_histories_and_rules(shop, tmp_path):
    before, blocked = shop.status(), shop.lists()["u1"][0]
    (shop.logs / "day3.csv").write_text(
        "user,item,time,quantity\nnew,i1,2026-01-03 09:00:00,1\nnew,unseen,2026-01-03 09:00:00,1\n"
    )
    (tmp_path / "blocked.txt").write_text(blocked)
    after = shop.run("--reuse-model", rules__block=tmp_path / "blocked.txt").json
    lists = shop.lists()
    assert after["model"] == before["model"]
    assert len(lists["new"]) == 10
    assert not {blocked, "unseen"} & {item for items in lists.values() for item in items}
    assert shop.command("verify").status == 0


def test_rollback_diff_and_retention(shop):
    first, note = shop.lists(), Path(shop.status()["recommendations"]) / "_my-notes.txt"
    note.write_text("mine")
    shop.deliver(3)
    second = read_lists(shop.run("--run-id", "second").json["recommendations"])
    overlap = sum(len(set(first[user]) & set(second[user])) for user in first) / 600
    assert shop.command("diff").json["mean_overlap"] == pytest.approx(overlap)
    assert shop.command("rollback").json["run_id"] == "first"
    assert shop.lists() == first
    assert shop.command("publish", "--run-id", "second").json["published"] is False

    shop.run("--run-id", "third", publish__keep_runs=2)
    assert shop.command("rollback").json["run_id"] == "first"
    shop.command("rollback", "--run-id", "third")
    shop.run("--run-id", "fourth", publish__keep_runs=2)
    assert [run["run_id"] for run in shop.command("runs").json["runs"]] == ["third", "fourth"]
    assert [path for path in note.parents[1].rglob("*") if path.is_file()] == [note]
    assert len(list((shop.warehouse / "models").iterdir())) == 2


def test_retention_spares_the_published_run_and_counts_failures_apart(shop):
    state = Warehouse(shop.warehouse).state()
    statuses = ["published"] * 3 + ["refused"] * 3
    state.runs += [
        state.runs[0].model_copy(update={"id": str(n), "status": status}) for n, status in enumerate(statuses)
    ]
    retain(state, 2)
    assert [run.id for run in state.runs] == ["first", "1", "2", "4", "5"]


def test_forget_leaves_no_trace_and_is_for_good(shop, tmp_path):
    (tmp_path / "users.csv").write_text("user\n" + "\n".join(f"u{n}" for n in range(60)))
    assert shop.run(recommend__users=tmp_path / "users.csv").status == 0
    others = {user: items for user, items in shop.lists().items() if user != "u17"}
    assert shop.command("forget", "--user", "u17").json["rows"] > 0
    assert shop.lists() == others
    assert shop.command("verify").status == 0
    assert shop.command("rollback").status == 0 and shop.lists() == others
    shop.deliver(3)
    summary = shop.run(recommend__users=tmp_path / "users.csv", input__time_zone="Etc/GMT").json
    assert summary["rejected"]["forgotten user"] > 0 and len(shop.lists()) == 59
    for file in filter(Path.is_file, shop.warehouse.rglob("*")):
        assert "u17" not in str(pq.read_table(file).to_pydict() if file.suffix == ".parquet" else file.read_bytes())


def test_secrets_reach_no_file_and_no_output(shop):
    outcome = shop.run("--set", "spark.hadoop.fs.s3a.secret.key=hunter2")
    stored = b"".join(file.read_bytes() for file in shop.warehouse.rglob("*.json"))
    assert outcome.status == 0 and "hunter2" not in outcome.out + outcome.err + stored.decode()


def alter(table, column, change):
    file = max(Path(table).glob("*.parquet"), key=lambda file: file.stat().st_size)
    rows = pq.read_table(file)
    values = rows[column].to_pylist()
    values[0] = change(values[0])
    pq.write_table(rows.set_column(rows.column_names.index(column), column, pa.array(values, rows[column].type)), file)


@pytest.mark.parametrize(
    ("table", "column", "change"),
    [
        ("weights", "weight", lambda weight: weight + 1e-4),
        ("weights", "users", lambda users: users + 1),
        ("items", "n", lambda n: n * 1.001),
        ("recommendations", "score", lambda score: score + 1e-3),
        ("recommendations", "score", lambda _: float("nan")),
        ("recommendations", "item", lambda item: "i39" if item != "i39" else "i38"),
        ("recommendations", "user", lambda _: "nobody"),
    ],
)
def test_verify_finds_one_altered_value_with_or_without_checksums(shop, monkeypatch, table, column, change):
    summary, warehouse = shop.status(), Warehouse(shop.warehouse)
    assert shop.command("verify", "--users", 60).status == 0
    alter(summary.get(table) or f"{summary['model']}/{table}", column, change)
    outcome = shop.command("verify", "--users", 1)
    assert outcome.status == 3 and "has changed" in outcome.err

    def reseal(state):
        run = state.runs[0]
        run.model, run.lists, run.status = warehouse.seal(run.model.path), warehouse.seal(run.lists.path), "recommended"

    monkeypatch.setattr(tables, "written", {})  # As if the tasks had written the altered value.
    warehouse.commit(reseal)
    outcome = shop.command("verify", "--users", 60)
    assert outcome.status == 3 and "has changed" not in outcome.err
    if table == "recommendations":
        assert shop.command("check", "--run-id", "first", "--force", gate__verify_users=60).status == 3


def test_the_gate_checks_what_remote_storage_returns_now(shop, remote, tmp_path):
    where = "--warehouse", f"{remote}/warehouse", "--run-id", "r"
    for stage, *options in (("ingest", "--input", shop.logs), ("train",), ("recommend",)):
        assert command(stage, *where, *options).status == 0
    [table] = tmp_path.glob("warehouse/runs/*/similar_items")
    for checksum in table.glob(".*.crc"):
        checksum.unlink()
    alter(table, "score", lambda score: score + 1)
    outcome = command("check", *where, "--force")
    assert outcome.status == 3 and "has changed" in outcome.err
