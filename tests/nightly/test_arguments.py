"""No setting, flag or argument is accepted and ignored."""

import errno
import shutil
from pathlib import Path

import pytest
import tomli

from tests.helpers import command, read_lists


def test_settings_files_are_merged_and_the_later_wins(shop, tmp_path):
    blocked = shop.lists()["u1"][0]
    (tmp_path / "block.txt").write_text(blocked)
    (tmp_path / "shop.toml").write_text(f'rules.block = "{tmp_path}/block.txt"\nrecommend.k = 9\nmodel.smoothing = 3\n')
    (tmp_path / "tuned.toml").write_text('recommend.k = 8\nmodel.name = "cosine"\n')
    summary = shop.run("--config", tmp_path / "shop.toml", "--config", tmp_path / "tuned.toml").json
    lists = read_lists(summary["recommendations"])
    assert summary["model_name"] == "cosine" and len(lists["u1"]) == 8
    assert blocked not in {item for items in lists.values() for item in items}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("export --output out.csv --set recommend.k=3", "recommend.k"),
        ("show --user u1 --set rules.repeats=true", "rules.repeats"),
        ("rollback --set publish.keep_runs=3", "publish.keep_runs"),
        ("check --run-id first --set model.smoothing=2", "model.smoothing"),
        ("run --input LOGS --run-id first --set recommend.k=3", "recommend.k"),
        ("run --input LOGS --run-id first --as-of 2026-01-02", "--as-of"),
        ("run --input LOGS --reuse-model --set model.name=cosine", "--reuse-model"),
        ("run --input LOGS --set items.title=name", "items.path"),
        ("run --input LOGS --set feedback.unrated=0", "rating column"),
        ("run --input LOGS --set model.name=popular --set model.neighbours=5", "model.neighbours"),
        ("run --input LOGS --set recommend.k.x=3", "not a setting"),
        ("export --output - --json", "stdout"),
    ],
)
def test_what_cannot_apply_is_refused(shop, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    outcome = command(*arguments.replace("LOGS", str(shop.logs)).split(), "--warehouse", shop.warehouse)
    assert outcome.status == 2 and cause in outcome.err, outcome.err
    assert not list(tmp_path.iterdir())


def test_a_later_stage_cannot_change_what_an_earlier_one_decided(shop):
    shop.command("ingest", "--input", shop.logs, "--run-id", "staged")
    shop.command("train", "--run-id", "staged")
    assert "`train`" in shop.command("recommend", "--run-id", "staged", model__neighbours=5).err
    assert shop.command("status", recommend__k=10).status == 0


@pytest.mark.parametrize(
    "arguments",
    ["--set gate.verify_users=3", "--split leave-last-out --share 0.5", "--model cosine --set model.smoothing=2"],
)
def test_evaluate_refuses_what_it_would_ignore(arguments):
    outcome = command("evaluate", "--input", "nowhere", *arguments.split())
    assert outcome.status == 2 and "nowhere" not in outcome.err


def test_an_option_that_takes_one_value_is_not_given_two():
    with pytest.raises(SystemExit, match="2"):
        command("run", "--input", "a", "--input", "b", "--warehouse", "w")


def test_a_dash_is_standard_output(shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = command("export", "--warehouse", shop.warehouse, "--output", "-", "--format", "csv").out.splitlines()
    assert len(lines) == 601 and not list(tmp_path.iterdir())


def test_a_failed_export_leaves_the_earlier_one_whole(shop, tmp_path, monkeypatch):
    def fill_the_disk(_source, target):
        Path(target).write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "lists.csv").write_text("earlier")
    monkeypatch.setattr(shutil, "move", fill_the_disk)
    assert shop.command("export", "--output", tmp_path / "lists.csv", "--overwrite").status == 1
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"lists.csv": "earlier"}


def test_tuned_settings_do_not_end_at_the_date_of_the_experiment(shop, tmp_path):
    condition = "item != 'i9' AND time < '2026-01-02 12:30' AND time >= '2026-01-01'"
    options = "--input", shop.logs, "--trials", 1, "--split", "random", "--output", tmp_path / "tuned.toml"
    assert command("tune", *options, input__filter=condition).status == 0
    written = tomli.loads((tmp_path / "tuned.toml").read_text())
    assert written["input"]["filter"] == "item != 'i9' AND time >= '2026-01-01'"
