"""What Spark's event log says about a run: how long no task ran, and how far more cores could shorten it.

python benchmarks/event_log.py FOLDER
"""

import heapq
import json
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

PROPERTIES = ("spark.eventLog.enabled=true", "spark.eventLog.compress=false", "spark.eventLog.rolling.enabled=false")


@dataclass(frozen=True)
class EventLog:
    """Times are in seconds. `stages` has the start and end of each task, and `names` the step of each stage."""

    stages: dict[int, list[tuple[float, float]]]
    names: dict[int, str]
    end: float

    @staticmethod
    def read(folder: Path) -> "EventLog":
        stages, names, end = defaultdict(list), {}, 0.0
        for event in map(json.loads, next(folder.glob("[!.]*")).read_text().splitlines()):
            if event["Event"] == "SparkListenerJobStart":
                names |= dict.fromkeys(event["Stage IDs"], event["Properties"].get("spark.job.description", ""))
            elif event["Event"] == "SparkListenerTaskEnd":
                task = event["Task Info"]
                stages[event["Stage ID"]].append((task["Launch Time"] / 1000, task["Finish Time"] / 1000))
                end = max(end, task["Finish Time"] / 1000)
            elif event["Event"] == "SparkListenerApplicationEnd":
                end = max(end, event["Timestamp"] / 1000)
        return EventLog(dict(stages), names, end)

    @property
    def tasks(self) -> list[tuple[float, float]]:
        return sorted(task for tasks in self.stages.values() for task in tasks)

    @property
    def seconds(self) -> float:
        """From the first task to the application's end."""
        return self.end - self.tasks[0][0]

    @property
    def idle(self) -> float:
        """How much of that had no task running."""
        busy, reached = 0.0, 0.0
        for start, end in self.tasks:
            busy, reached = busy + max(end - max(start, reached), 0), max(reached, end)
        return self.seconds - busy

    def estimate(self, cores: int) -> float:
        """The seconds on more cores, were the tasks and the idle time the same, and each stage to wait for the last."""
        total = self.idle
        for tasks in self.stages.values():
            free = [0.0] * cores
            for start, end in sorted(tasks):
                heapq.heapreplace(free, free[0] + end - start)
            total += max(free)
        return total


if __name__ == "__main__":
    log = EventLog.read(Path(sys.argv[1]))
    zero = reached = log.tasks[0][0]
    print("start  idle before  seconds  tasks  task seconds")
    for stage, tasks in sorted(log.stages.items(), key=lambda entry: min(entry[1])):
        start, end, work = min(tasks)[0], max(end for _, end in tasks), sum(end - start for start, end in tasks)
        figures = f"{start - zero:5.1f} {max(start - reached, 0):12.2f} {end - start:8.2f} {len(tasks):6} {work:13.1f}"
        print(f"{figures}  {log.names.get(stage, '')}")
        reached = max(reached, end)
    print(f"No task ran for {log.idle:.1f} of {log.seconds:.1f} s.")
