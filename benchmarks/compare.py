"""Time whole processes side by side, and print the tables of docs/performance.md. Run it with `make bench`."""

import argparse
import math
import shutil
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import nights
import numpy as np
import pyarrow.parquet as pq
import servers
from awkward_logs import VARIANTS, write_variant
from event_log import PROPERTIES, EventLog
from logs import SHAPES, write_log
from timing import Timing, markdown, time_process

HERE = Path(__file__).parent
SMALL, LARGE = ("gowalla", "shop-2m", "dense-2m"), ("dense-20m", "shop-20m")
PARTS = ("compile", "spark", "native", "agreement", "awkward", "cluster", "stores", "scale", "nights")
EXECUTORS = ("spark.master=local-cluster[2,1,2048]", "spark.executor.memory=2g")
COLUMNS = {
    "block": "recsys-spark",
    "join": "`join` plan",
    "replay": "RePlay",
    "als": "MLlib ALS",
    "similaripy": "similaripy",
    "implicit": "implicit",
}


class Bench:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch, self.output = args, scratch, scratch / "output"
        self.event_logs: dict[str, EventLog] = {}
        self.timings: dict[tuple[str, str], Timing] = {}

    def log(self, name: str) -> Path:
        if name == "gowalla":
            return self.args.datasets / "gowalla/train.parquet"
        path, (shape, _, variant) = self.args.logs / name, name.partition("+")
        if not path.exists() and variant:
            write_variant(variant, self.log(shape), path)
        elif not path.exists():
            write_log(SHAPES[name], path)
        return path

    def command(self, *arguments: object, settings: Sequence[str] = (), watch_memory: bool = False) -> Timing:
        command = [sys.executable, "-m", "recsys_spark", *arguments, "--json", *(f"--set={one}" for one in settings)]
        return time_process(command, None, watch_memory)

    def run(self, log: Path, warehouse: object, *settings: str, watch_memory: bool = False) -> Timing:
        fixed = ("model.neighbours=100", "spark.master=local[2]", "spark.driver.memory=4g")
        return self.command(
            "run", "--input", log, "--warehouse", warehouse, settings=(*fixed, *settings), watch_memory=watch_memory
        )

    def ours(self, log: str, *settings: str) -> Timing:
        shutil.rmtree(self.output, ignore_errors=True)
        return self.run(self.log(log), self.output, *settings, watch_memory=log == "shop-200m")

    def on_executors(self, log: str) -> Timing:
        """Two executor processes of one core each, with the warehouse on a disk that they share."""
        events = Path(tempfile.mkdtemp(dir=self.scratch))
        timing = self.ours(log, *EXECUTORS, *PROPERTIES, f"spark.eventLog.dir={events}")
        self.event_logs[log] = EventLog.read(events)
        return timing

    def peer(self, name: str, log: str, limit: float | None = None) -> Timing:
        shutil.rmtree(self.output, ignore_errors=True)
        return time_process([self.args.peers_python, HERE / "peers.py", name, self.log(log), self.output], limit)

    def timed(self, who: str, log: str) -> Timing:
        if (who, log) not in self.timings:
            if who in ("block", "join"):
                timing = self.ours(log, f"engine.plan={who}")
            elif who == "executors":
                timing = self.on_executors(log)
            else:
                timing = self.peer(who, log, self.args.patience * self.timed("block", log).seconds)
            self.timings[who, log] = timing
            stages = timing.result and (timing.result.get("seconds") or timing.result)
            print(f"{log}, {who}: {timing.seconds:.1f} s, {stages}", file=sys.stderr, flush=True)
        return self.timings[who, log]

    def cell(self, who: str, log: str) -> str:
        if (who, log) not in self.timings:
            return "not run"
        timing, ours = self.timings[who, log], self.timings["block", log]
        more = "over " * (timing.result is None)
        return f"{more}{timing.seconds:.1f}" + f" ({more}{timing.seconds / ours.seconds:.1f}×)" * (who != "block")

    def compile(self) -> None:
        """numba compiles once per installation, for each width of index."""
        for log in ("gowalla", "shop-20m"):
            self.ours(log)

    def spark(self) -> None:
        for log in SMALL:
            for who in COLUMNS:
                self.timed(who, log)

    def native(self) -> str:
        rows = []
        for log in LARGE:
            stages = [self.timed(who, log).result["seconds"] for who in ("block", "executors")]
            ours = [seconds["fit"] + seconds["score"] for seconds in stages]
            theirs = [self.timed(who, log).result["core"] for who in ("similaripy", "implicit")]
            ratios = [f"{one:.1f} ({one / ours[0]:.1f}×, {one / ours[1]:.1f}×)" for one in theirs]
            rows.append([log, *(f"{one:.1f}" for one in ours), *ratios])
        return markdown(["Fit and score, seconds", "Local mode", "Two executors", "similaripy", "implicit"], rows)

    def agreement(self) -> str:
        ours = pq.read_table(self.ours("dense-2m", "model.name=cosine").result["recommendations"])
        self.peer("similaripy", "dense-2m")
        theirs = pq.read_table(self.output).rename_columns(["user", "item", "theirs"])
        both = ours.join(theirs, ["user", "item"], join_type="inner")
        equal = np.isclose(both["score"], both["theirs"], rtol=1e-4).mean()
        shared = len(both) / len(ours)
        return f"cosine on dense-2m: {shared:.2%} of our rows are similaripy's too, {equal:.2%} of those at its score."

    def awkward(self) -> str:
        plain = self.timed("block", "shop-20m").seconds
        seconds = {name: self.timed("block", f"shop-20m+{name}").seconds for name in VARIANTS}
        return markdown(
            ["shop-20m with", "Seconds", "Against plain"],
            [[name, f"{one:.1f}", f"{one / plain:.2f}×"] for name, one in seconds.items()],
        )

    def cluster(self) -> str:
        plain, rows = self.timed("block", "shop-20m").seconds, []
        for log in ("shop-20m", "shop-20m+returns"):
            seconds, events = self.timed("executors", log).seconds, self.event_logs[log]
            rows.append([log, f"{seconds:.1f}", f"{seconds / plain:.2f}×", f"{events.idle / events.seconds:.0%}"])
        return markdown(["On two executors", "Seconds", "Against plain, in local mode", "With no task running"], rows)

    def stores(self) -> str:
        plain, log, rows = self.timed("block", "shop-20m").seconds, self.log("shop-20m+returns"), []
        for name, server in (("S3", partial(servers.s3, self.args.minio)), ("HDFS", servers.hdfs)):
            cells = []
            for transport in ("auto", "jvm"):
                with tempfile.TemporaryDirectory() as folder, server(Path(folder)) as (root, settings):
                    timing = self.run(log, f"{root}/warehouse", *EXECUTORS, *settings, f"engine.transport={transport}")
                assert timing.result["notes"][0].endswith("by the tasks") == (transport == "auto")
                cells.append(f"{timing.seconds:.1f} ({timing.seconds / plain:.2f}×)")
                print(
                    f"{name}, {transport}: {timing.seconds:.1f} s, {timing.result['seconds']}",
                    file=sys.stderr,
                    flush=True,
                )
            rows.append([name, *cells])
        return markdown(["Warehouse, seconds", "Read and written by the tasks", "By the JVM"], rows)

    def scale(self) -> str:
        rows = []
        for log in ("shop-20m", "shop-200m"):
            timing, events = self.timed("executors", log), self.event_logs[log]
            faster = [f"{events.seconds / events.estimate(cores):.1f}×" for cores in (16, 64)]
            driver = f"{timing.own_peak_bytes / 1e9:.2f}", f"{timing.own_cpu_seconds:.1f}"
            rows.append([log, f"{timing.seconds:.1f}", *driver, f"{events.idle / events.seconds:.0%}", *faster])
        header = ["On two executors", "Seconds", "Python driver, GB", "Its CPU seconds", "With no task running"]
        lookups = {
            name: self.command(name, "--warehouse", self.output, "--user", 12345) for name in ("show", "explain")
        }
        seconds = " and ".join(f"`{name}` takes {timing.seconds:.2f} s" for name, timing in lookups.items())
        table = markdown([*header, "Estimate for 16 cores", "For 64"], rows)
        return f"{table}\n\nshop-200m takes at most {timing.peak_bytes / 1e9:.1f} GB in all. On it, {seconds}."

    def nights(self) -> str:
        seconds = {}
        for batches in (1, nights.NIGHTS):
            waiting, folder, warehouse = (
                self.scratch / f"{name}-{batches}" for name in ("waiting", "log", "warehouse")
            )
            files = nights.split_by_time(self.log("shop-2m"), waiting)
            folder.mkdir()
            if batches > 1:
                time_process([sys.executable, HERE / "nights.py", waiting, folder, warehouse])
            runs = []
            for arrived in (files[: nights.NIGHTS], *([file] for file in files[nights.NIGHTS :])):
                for file in filter(Path.exists, arrived):
                    file.rename(folder / file.name)
                runs.append(self.run(folder, warehouse).seconds)
            seconds[batches] = (
                np.mean(runs[1:]),
                self.command("forget", "--warehouse", warehouse, "--user", 12345).seconds,
            )
        rows = [
            [name, f"{at_once:.1f}", f"{nightly:.1f} ({nightly / at_once:.2f}×)"]
            for name, at_once, nightly in zip(("A night", "`forget`"), *seconds.values(), strict=True)
        ]
        return markdown(["shop-2m, seconds", "Stored at once", f"Stored over {nights.NIGHTS} nights"], rows)

    def table(self) -> str:
        logs = [log for log in (*SMALL, *LARGE) if ("block", log) in self.timings]
        return markdown(
            ["Whole process, seconds", *COLUMNS.values()],
            [[log, *(self.cell(who, log) for who in COLUMNS)] for log in logs],
        )

    def chart(self) -> str:
        """Bars on a logarithmic scale, a group for each log."""
        shapes, y = [], 8
        for log in (*SMALL, *LARGE):
            bars = [(who, self.timings[who, log]) for who in COLUMNS if (who, log) in self.timings]
            shapes += [f'<text x="8" y="{y + 12}" font-weight="bold">{log}</text>'] * bool(bars)
            for who, timing in bars:
                width, colour = 150 * math.log10(max(timing.seconds, 1.05)), "#0b6e99" if who == "block" else "#b8c2c9"
                label = f"{'over ' * (timing.result is None)}{timing.seconds:.0f} s"
                shapes += [
                    f'<text x="186" y="{y + 12}" text-anchor="end">{COLUMNS[who].replace("`", "")}</text>',
                    f'<rect x="192" y="{y}" width="{width:.0f}" height="15" fill="{colour}"/>',
                    f'<text x="{198 + width:.0f}" y="{y + 12}">{label}</text>',
                ]
                y += 18
            y += 12 * bool(bars)
        shapes.append(f'<text x="192" y="{y + 8}">Whole process, logarithmic scale. Shorter is better.</text>')
        frame = (
            f'xmlns="http://www.w3.org/2000/svg" width="680" height="{y + 20}" font-family="sans-serif" font-size="12"'
        )
        return "\n".join([f"<svg {frame}>", '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=Path, required=True, help="the folder that holds gowalla")
    parser.add_argument("--logs", type=Path, required=True, help="where generated logs are kept")
    parser.add_argument("--peers-python", type=Path, required=True)
    parser.add_argument("--minio", type=Path, default=Path("minio"), help="the server, for the part `stores`")
    parser.add_argument("--chart", type=Path, default=Path("build/performance.svg"))
    parser.add_argument("--patience", type=float, default=40, help="stop a peer at this many times our time")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args, Path(scratch))
        for part in args.parts:
            print(getattr(bench, part)() or "", end="\n\n", flush=True)
            if part in ("spark", "native"):
                print(bench.table(), end="\n\n", flush=True)
                args.chart.write_text(bench.chart())


if __name__ == "__main__":
    main()
