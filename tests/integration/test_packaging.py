"""The ways to install and start the product, each from outside the checkout."""

import json
import subprocess

import pytest

from tests.integration.tools import BIN, ROOT, call, new_environment

pytestmark = pytest.mark.slow


def install(requirement, folder):
    return new_environment(folder / "venv", "-c", ROOT / "requirements.lock", requirement) / "recsys-spark"


def outside(environment, program):
    """With the project's own environment off the PATH."""
    return environment | {"PATH": environment["PATH"].replace(str(BIN), str(program.parent))}


def test_a_wheel_runs_the_demo(environment, tmp_path):
    call(BIN / "uv", "build", "--wheel", "--out-dir", tmp_path, ROOT)
    program = install(*tmp_path.glob("*.whl"), tmp_path)
    assert "User C3 has" in call(program, "demo", env=outside(environment, program), cwd=tmp_path)


def test_an_install_from_git_runs_the_demo(environment, tmp_path):
    program = install(f"git+{ROOT.as_uri()}", tmp_path)
    # The other plan, which has no kernels to compile again.
    demo = [program, "demo", "--json", "--set", "engine.plan=join"]
    assert json.loads(call(*demo, env=outside(environment, program), cwd=tmp_path))["lists"]["users"] == 2000


def test_missing_java_is_one_line(environment, tmp_path):
    without_java = {key: value for key, value in environment.items() if key != "JAVA_HOME"} | {"PATH": str(tmp_path)}
    done = subprocess.run([BIN / "recsys-spark", "demo"], env=without_java, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: Java 17 or later was not found") and done.stderr.count("\n") == 1


def test_spark_submit_prints_one_json_object(datasets, environment, tmp_path):
    job = [ROOT / "jobs" / "nightly.py", "--input", datasets / "online-retail" / "by-day", "--warehouse", tmp_path]
    # In place of the tests' usual properties, whose Ivy settings make spark-submit print a line of its own.
    (tmp_path / "spark.conf").write_text("spark.ui.enabled false\nspark.sql.shuffle.partitions 2\n")
    submit = [BIN / "spark-submit", "--master", "local[2]", "--properties-file", tmp_path / "spark.conf"]
    printed = call(*submit, *job, "--json", env=environment, cwd=tmp_path)
    summary = json.loads(printed)
    assert summary["published"] and summary["rows_read"] == 541_909
