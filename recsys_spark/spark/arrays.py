"""Arrays that the driver writes once, and that every task on a host maps into memory without a copy."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_spark.storage.scratch import scratch_path


@dataclass(eq=False)
class MappedArrays:
    files: dict[str, str] = field(default_factory=dict)
    through_spark: bool = False

    def add(self, **arrays: np.ndarray | pa.Array) -> "MappedArrays":
        for name, array in arrays.items():
            if isinstance(array, np.ndarray):
                np.save(self._new_file(name, ".npy"), np.ascontiguousarray(array))
                continue
            batch = pa.record_batch([array], [name])
            with pa.ipc.new_file(self._new_file(name, ".arrow"), batch.schema) as writer:
                writer.write(batch)
        return self

    def allocate(self, name: str, size: int, dtype: Any) -> np.ndarray:
        """A zeroed array to fill in place, backed by its file and not by the driver's memory."""
        return np.asarray(np.lib.format.open_memmap(self._new_file(name, ".npy"), "w+", dtype, (int(size),)))

    def open(self) -> dict[str, Any]:
        return {name: _map(self._on_this_host(file)) for name, file in self.files.items()}

    def move_to(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.files = {
            name: str(shutil.move(file, folder / f"part-{Path(file).name}")) for name, file in self.files.items()
        }

    def delete(self) -> None:
        for file in self.files.values():
            Path(file).unlink(missing_ok=True)

    def _new_file(self, name: str, suffix: str) -> str:
        self.files[name] = str(scratch_path(suffix))
        return self.files[name]

    def _on_this_host(self, file: str) -> str:
        if not self.through_spark:
            return file
        from pyspark import SparkFiles

        return SparkFiles.get(Path(file).name)


def _map(file: str) -> np.ndarray | pa.Array:
    if file.endswith(".npy"):
        return np.asarray(np.load(file, mmap_mode="r"))
    return pa.ipc.open_file(pa.memory_map(file)).get_batch(0).column(0)
