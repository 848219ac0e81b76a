"""Time whole processes side by side, and print the tables of docs/performance.md. Run it with `make bench`."""

import argparse
import math
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from awkward_logs import VARIANTS, write_variant
from logs import SHAPES, write_log
from timing import Timing, markdown, time_process

HERE = Path(__file__).parent
SMALL, LARGE = ("gowalla", "shop-2m", "dense-2m"), ("dense-20m", "shop-20m")
PARTS = ("compile", "spark", "native", "agreement", "awkward", "cluster", "scale")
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
        self.args, self.output = args, scratch / "output"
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

    def ours(self, log: str, *settings: str, master: str = "local[2]", watch_memory: bool = False) -> Timing:
        shutil.rmtree(self.output, ignore_errors=True)
        fixed = ("model.neighbours=100", f"spark.master={master}", "spark.driver.memory=4g")
        command = [sys.executable, "-m", "recsys_spark", "run", "--input", self.log(log), "--warehouse", self.output]
        return time_process([*command, "--json", *(f"--set={one}" for one in (*fixed, *settings))], None, watch_memory)

    def peer(self, name: str, log: str, limit: float | None = None) -> Timing:
        shutil.rmtree(self.output, ignore_errors=True)
        return time_process([self.args.peers_python, HERE / "peers.py", name, self.log(log), self.output], limit)

    def timed(self, who: str, log: str) -> Timing:
        if (who, log) not in self.timings:
            if who in ("block", "join"):
                timing = self.ours(log, f"engine.plan={who}", watch_memory=log == "shop-200m")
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
            seconds = self.timed("block", log).result["seconds"]
            ours, theirs = seconds["fit"] + seconds["score"], self.timed("similaripy", log).result["core"]
            implicit = self.timed("implicit", log).result["core"]
            rows.append([log, f"{ours:.1f}", *(f"{one:.1f} ({one / ours:.1f}×)" for one in (theirs, implicit))])
        return markdown(["Fit and score, seconds", "recsys-spark", "similaripy", "implicit"], rows)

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
        """Two executor processes of one core each, with the warehouse on a disk that they share."""
        plain, rows = self.timed("block", "shop-20m").seconds, []
        for log in ("shop-20m", "shop-20m+returns"):
            timing = self.ours(log, "spark.executor.memory=2g", master="local-cluster[2,1,2048]")
            core = timing.result["seconds"]["fit"] + timing.result["seconds"]["score"]
            rows.append([log, f"{timing.seconds:.1f}", f"{timing.seconds / plain:.2f}×", f"{core:.1f}"])
        return markdown(["On two executors", "Seconds", "Against plain, in local mode", "Fit and score"], rows)

    def scale(self) -> str:
        large, plain = self.timed("block", "shop-200m"), self.timed("block", "shop-20m")
        ratio = large.seconds / plain.seconds
        return f"shop-200m: {large.seconds:.0f} s, {ratio:.1f}× shop-20m, at most {large.peak_bytes / 1e9:.1f} GB."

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
