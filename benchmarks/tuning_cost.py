"""What a 30-trial search costs in plain runs, on gowalla. Both are whole commands, timed back to back.

RECSYS_DATASETS=/data python benchmarks/tuning_cost.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time

MOST_RUNS = 5


def timed(*arguments: str) -> tuple[float, dict]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "recsys_spark", *arguments, "--json"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return time.perf_counter() - started, json.loads(printed)


def main() -> int:
    log = f"{os.environ['RECSYS_DATASETS']}/gowalla/train.parquet"
    with tempfile.TemporaryDirectory() as folder:
        tuning, tuned = timed("tune", "--input", log, "--output", f"{folder}/tuned.toml", "--trials", "30")
        plain, _ = timed("run", "--input", log, "--warehouse", f"{folder}/warehouse")
    dampings = {trial["model"].get("history_damping") for trial in tuned["trials"]}
    is_met = tuning <= MOST_RUNS * plain
    print(
        f"{'pass' if is_met else 'FAIL'}: {len(tuned['trials'])} trials over {len(dampings)} damping values took "
        f"{tuning:.1f} s, which is {tuning / plain:.2f} runs of {plain:.1f} s. The bound is {MOST_RUNS}."
    )
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
