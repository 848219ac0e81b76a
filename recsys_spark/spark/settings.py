"""How the work is run. These settings change time and memory, never results."""

from typing import Literal

from pydantic import Field

from recsys_spark.section import Section


class EngineSettings(Section):
    plan: Literal["block", "join"] = Field(
        "block", description="`block` runs numba kernels on the executors; `join` needs only the JVM there."
    )
    transport: Literal["auto", "jvm"] = Field(
        "auto", description="`auto` lets tasks read and write S3 and HDFS themselves if they can; `jvm` never does."
    )
    memory_mb: float | None = Field(
        None,
        gt=0,
        description="Budget per host for mapped histories or weights. Unset: a sixth of the machine in local mode, "
        "2,048 on a cluster.",
    )
