"""What the slow tests need beyond the project's environment, installed once under build/."""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HERE = ROOT / "tests" / "integration"
BUILD = ROOT / "build" / "slow"
BIN = Path(sys.executable).parent

DELTA = "io.delta:delta-spark_4.2_2.13:4.4.1"
HADOOP_AWS = "org.apache.hadoop:hadoop-aws:3.5.0"
HDFS = "org.apache.hadoop:hadoop-client-minicluster:3.5.0"

IVY_SETTINGS = f"""<ivysettings>
  <settings defaultResolver="fetched"/>
  <resolvers>
    <filesystem name="fetched">
      <ivy pattern="{BUILD}/jars/[module]-[revision]/ivy.xml"/>
      <artifact pattern="{BUILD}/jars/[module]-[revision]/[module]-[revision].jar"/>
      <artifact pattern="{BUILD}/jars/[organisation]/[module].jar"/>
    </filesystem>
  </resolvers>
</ivysettings>
"""


def call(*arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, f"{done.stdout[-6000:]}\n{done.stderr[-6000:]}"
    return done.stdout


def new_environment(folder, *install):
    """A virtual environment's `bin` folder."""
    call(BIN / "uv", "venv", "--clear", "--python", sys.executable, folder)
    call(BIN / "uv", "pip", "install", "--python", folder / "bin" / "python", *install)
    return folder / "bin"


def pinned_environment(name):
    requirements, folder = HERE / f"{name}.lock", BUILD / name
    ready = folder / hashlib.sha256(requirements.read_bytes()).hexdigest()
    if not ready.exists():
        new_environment(folder, "-r", requirements)
        ready.touch()
    return folder / "bin"


def fetch_package(coordinate):
    """Let `spark.jars.packages` find a package offline. Maven fetches it: Spark would ignore Maven's mirrors."""
    group, artifact, version = coordinate.split(":")
    folder = BUILD / "jars" / f"{artifact}-{version}"
    if (folder / "ivy.xml").exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "pom.xml").write_text(
        "<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>jars</artifactId>"
        f"<version>1</version><dependencies><dependency><groupId>{group}</groupId><artifactId>{artifact}</artifactId>"
        f"<version>{version}</version></dependency></dependencies></project>"
    )
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
    call("mvn", "--batch-mode", "--quiet", goal, "-DincludeScope=runtime", "-DoutputDirectory=.", cwd=folder)
    others = sorted(jar.stem for jar in folder.glob("*.jar") if jar.stem != folder.name)
    needs = "".join(f'<dependency org="{folder.name}" name="{name}" rev="0"/>' for name in others)
    (folder / "ivy.xml").write_text(
        f'<ivy-module version="2.0"><info organisation="{group}" module="{artifact}" revision="{version}"/>'
        f"<dependencies>{needs}</dependencies></ivy-module>"
    )
    return folder
