"""Oversized input is refused by name, in a process that is killed if it passes 30 s or 2 GB."""

import gzip
import subprocess
import time
from contextlib import suppress

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.integration.processes import running
from tests.integration.tools import BIN

pytestmark = pytest.mark.slow

SECONDS, BYTES = 30, 2 * 10**9
ROWS = "user,item\n" + "u,a\n" * 100_000


def bomb(start, filler):
    """6 GB in about 6 MB."""
    return gzip.compress(start) + gzip.compress(filler * (60_000_000 // len(filler))) * 100


def parquet(**columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, compression="zstd", store_schema=False)
    return sink.getvalue().to_pybytes()


def nested(depth):
    values = pa.array([1])
    for _ in range(depth):
        values = pa.StructArray.from_arrays([values], ["a"])
    return values


INPUTS = {
    "line.csv.gz": lambda: bomb(ROWS.encode(), b"a"),
    "line.json.gz": lambda: bomb(b'{"user":"u","item":"', b"a"),
    "open-quote.csv": lambda: f'{ROWS}u,"a\n'.encode() + b"u,a\n" * 10**7,
    "id.csv": lambda: f"{ROWS}{'u' * 10**8},a\n".encode(),
    "longer-id.csv": lambda: f"{ROWS}{'u' * 5000},a\n".encode(),
    "id.parquet": lambda: parquet(user=["u" * 10**8, "v"], item=["a", "b"]),
    "late-id.parquet": lambda: parquet(user=["v"] * 2**20 + ["u" * 10**8], item=["a"] * (2**20 + 1)),
    "columns.csv": lambda: f"{ROWS}{',' * 10**6}\n".encode(),
    "deep.json": lambda: b'{"user":1,"item":1}\n{"user":1,"item":1,"x":' + b'{"a":' * 900 + b"1" + b"}" * 901,
    "deep.parquet": lambda: parquet(user=[1], item=[1], x=nested(200)),
}


def memory_of(process):
    total = 0
    with suppress(psutil.NoSuchProcess):
        for one in [process, *process.children(recursive=True)]:
            total += one.memory_info().rss
    return total


@pytest.mark.parametrize("name", INPUTS)
def test_oversized_input_is_refused_under_the_caps(name, environment, tmp_path):
    (tmp_path / name).write_bytes(INPUTS[name]())
    job = [BIN / "recsys-spark", "run", "--input", tmp_path / name, "--warehouse", tmp_path / "warehouse"]
    with running(*job, env=environment, stderr=subprocess.PIPE, text=True) as process:
        deadline, watched = time.monotonic() + SECONDS, psutil.Process(process.pid)
        while process.poll() is None:
            assert time.monotonic() < deadline and memory_of(watched) < BYTES
            time.sleep(0.02)
        message = process.stderr.read()
    assert process.returncode == 2 and name in message and "limit" in message, message
