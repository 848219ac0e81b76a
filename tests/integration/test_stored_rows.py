"""Random weeks of operations, against a plain dictionary of what should be stored."""

import gzip
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, event, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from tests.nights import Site, as_csv, day, record

pytestmark = pytest.mark.slow

SIZE = 30
STEPS = Counter()
CHOICE = st.integers(0, 10**6)


class Operations(RuleBasedStateMachine):
    """`files` is what lies in the input folder, and `left` what has left it and stays stored."""

    @initialize()
    def first_night(self):
        self.site, self.days = Site(Path(tempfile.mkdtemp())), iter(range(1000))
        self.files, self.left, self.withdrawn, self.erased = {}, [], set(), set()
        self.night("add", {"base.csv": self.new_day(), "window.csv": self.new_day() + self.new_day()})

    def teardown(self):
        if hasattr(self, "site"):
            shutil.rmtree(self.site.folder)

    def new_day(self):
        return day(next(self.days), SIZE)

    def pick(self, choice):
        names = sorted(set(self.files) - self.withdrawn - {"base.csv"})
        return names[choice % len(names)]

    def has_a_file(self):
        return bool(set(getattr(self, "files", ())) - self.withdrawn - {"base.csv"})

    def save(self, files):
        self.site.logs.mkdir(exist_ok=True)
        for name in self.on_disk() - set(files):
            (self.site.logs / name).unlink()
        for name, rows in files.items():
            text = as_csv(rows).encode()
            (self.site.logs / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)

    def on_disk(self):
        return {path.name for path in self.site.logs.iterdir()}

    def check(self):
        rows = [*self.left, *(row for name, own in self.files.items() if name not in self.withdrawn for row in own)]
        assert self.site.stored() == Counter(row for row in rows if row[0] not in self.erased)

    def night(self, step, files, left=(), may_stop=False):
        before = record(self.site.warehouse) if self.files else None
        self.save(files)
        outcome = self.site.run("--force")
        STEPS[step, outcome.status] += 1
        event(f"{step}: exit {outcome.status}")
        if outcome.status:
            assert may_stop and outcome.status == 2, outcome.err
            assert record(self.site.warehouse) == before
            self.save(self.files)
        else:
            self.files, self.left = files, [*self.left, *left]
            assert not self.erased & set(self.site.lists())
        self.check()

    @rule()
    def add(self):
        rows = self.new_day()
        self.night("add", self.files | {f"{rows[0][2][:10]}.csv": rows})

    @precondition(has_a_file)
    @rule(choice=CHOICE, how=st.sampled_from(["next day", "correct", "cut", "empty", "append"]))
    def overwrite(self, choice, how):
        name = self.pick(choice)
        old = self.files[name]
        if how == "correct":
            middle = len(old) // 2
            new = [*old[:middle], (old[middle][0], f"mended{choice}", old[middle][2]), *old[middle + 2 :]]
            self.night(how, self.files | {name: new})
        elif how == "append":
            self.night(how, self.files | {name: old + self.new_day()})
        else:
            new = {"next day": self.new_day, "cut": lambda: old[:3], "empty": list}[how]()
            self.night(
                how, self.files | {name: new}, [row for row in old if row not in new], may_stop=how != "next day"
            )

    @precondition(has_a_file)
    @rule(choice=CHOICE, share=st.sampled_from([0.1, 0.5]))
    def roll(self, choice, share):
        name = self.pick(choice)
        old, cut = self.files[name], int(share * len(self.files[name]))
        self.night("roll", self.files | {name: old[cut:] + self.new_day()}, old[:cut])

    @precondition(has_a_file)
    @rule(choice=CHOICE, how=st.sampled_from(["compress", "rename", "delete"]))
    def move(self, choice, how):
        name = self.pick(choice)
        others = {other: rows for other, rows in self.files.items() if other != name}
        new = {"compress": name.removesuffix(".gz") + ".gz" * (not name.endswith(".gz")), "rename": f"x{name}"}.get(how)
        self.night(how, others | ({new: self.files[name]} if new else {}), [] if new else self.files[name])

    @precondition(has_a_file)
    @rule(choice=CHOICE)
    def withdraw(self, choice):
        name = self.pick(choice)
        assert self.site.command("withdraw", self.site.logs / name).json["rows"] == len(self.files[name])
        self.withdrawn.add(name)
        STEPS["withdraw", 0] += 1
        self.check()

    @precondition(lambda self: getattr(self, "withdrawn", None))
    @rule()
    def undo(self):
        name = min(self.withdrawn)
        assert self.site.command("withdraw", self.site.logs / name, "--undo").status == 0
        self.withdrawn.remove(name)
        STEPS["undo", 0] += 1
        self.check()

    @rule(user=st.integers(0, 39))
    def forget(self, user):
        assert self.site.command("forget", "--user", f"u{user}").status == 0
        self.erased.add(f"u{user}")
        STEPS["forget", 0] += 1
        self.check()

    @rule()
    def rollback(self):
        before, outcome = record(self.site.warehouse), self.site.command("rollback")
        assert outcome.status == 0 or (outcome.status == 2 and record(self.site.warehouse) == before)
        assert not self.erased & set(self.site.lists())
        STEPS["rollback", outcome.status] += 1
        self.check()


def test_each_step_matches_the_dictionary_or_changes_nothing(spark):
    limits = {"max_examples": 10, "stateful_step_count": 12, "phases": [Phase.generate]}
    run_state_machine_as_test(Operations, settings=settings(suppress_health_check=list(HealthCheck), **limits))
    done = {step for step, status in STEPS if status == 0}
    assert done >= {"add", "correct", "roll", "compress", "rename", "withdraw", "forget", "rollback"}, STEPS
