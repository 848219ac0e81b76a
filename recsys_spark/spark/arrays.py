"""Arrays that all the tasks of a host map into memory, with no copy of their own."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from recsys_spark.spark import host_cache
from recsys_spark.storage.files import is_local, open_file
from recsys_spark.storage.stores import Store, store_of

if TYPE_CHECKING:
    from recsys_spark.spark.workspace import Workspace

MOST_BYTES_WITH_TASKS = 1 << 18


@dataclass(frozen=True)
class SharedArrays:
    """Arrays of the driver's, which have about an entry per item. Each source is a file, or else the array itself."""

    sources: Mapping[str, Any]
    name: str = ""

    @staticmethod
    def of(workspace: Workspace | None, **arrays: np.ndarray | pa.Array) -> SharedArrays:
        """They travel with the tasks if they are small, or if tasks can reach no file of the driver's."""
        arrays = {key: np.ascontiguousarray(one) if isinstance(one, np.ndarray) else one for key, one in arrays.items()}
        if workspace is None or sum(array.nbytes for array in arrays.values()) <= MOST_BYTES_WITH_TASKS:
            return SharedArrays(arrays)
        name = workspace.cache_name()
        folder = str(host_cache.folder() / name) if workspace.is_local else workspace.temp_table()
        if not (store := store_of(folder)):
            return SharedArrays(arrays)
        store.make_folder(folder)
        suffixes = {key: "npy" if isinstance(array, np.ndarray) else "arrow" for key, array in arrays.items()}
        files = {key: f"{folder}/part-{number}.{suffixes[key]}" for number, key in enumerate(arrays)}
        # A remote store can take half a second to close a file.
        with ThreadPoolExecutor(len(files)) as pool:
            list(pool.map(partial(_write, store), files.values(), arrays.values()))
        return SharedArrays(files, name)

    def open(self) -> dict[str, Any]:
        files = {key: source for key, source in self.sources.items() if isinstance(source, str)}
        if not all(map(is_local, files.values())):
            place = host_cache.entry(self.name)
            copies = {key: str(place / file.rpartition("/")[2]) for key, file in files.items()}
            host_cache.do_once(place, "fetch", [partial(_fetch, files[key], copies[key]) for key in files])
            files = copies
        return {key: _map(files[key]) if key in files else _read_only(one) for key, one in self.sources.items()}


@dataclass(frozen=True)
class HostArrays:
    """Arrays that grow with a table, and so never pass through the driver. Each host's tasks fill them together.

    `fill` gets one of `parts` and the arrays, of which no two parts may write the same entry.
    """

    name: str
    sizes: Mapping[str, tuple[int, Any]]  # Of each array, with its type.
    parts: Sequence[Any]
    fill: Callable[..., None]
    files: Sequence[str]  # Those that a task must be able to read.

    @staticmethod
    def new_name(workspace: Workspace | None) -> str:
        return workspace.cache_name() if workspace else uuid.uuid4().hex

    def open(self) -> dict[str, np.ndarray]:
        place = host_cache.entry(self.name)
        files = {key: str(place / f"{key}.npy") for key in self.sizes}

        def fill(part: Any) -> None:
            self.fill(part, **{key: np.asarray(np.load(file, mmap_mode="r+")) for key, file in files.items()})

        host_cache.do_once(place, "allocate", [partial(_allocate, files[key], *self.sizes[key]) for key in files])
        # Neighbouring parts share pages, so tasks that come together start far apart.
        order = np.random.default_rng(0).permutation(len(self.parts))
        host_cache.do_once(place, "fill", [partial(fill, self.parts[number]) for number in order])
        return {key: _map(file) for key, file in files.items()}


def _write(store: Store, file: str, array: np.ndarray | pa.Array) -> None:
    with store.create(file) as stream:
        if isinstance(array, np.ndarray):
            np.lib.format.write_array_header_1_0(stream, np.lib.format.header_data_from_array_1_0(array))
            stream.write(array.reshape(-1).view(np.uint8).data)
            return
        batch = pa.record_batch([array], ["values"])
        with pa.ipc.new_file(stream, batch.schema) as writer:
            writer.write(batch)


def _fetch(file: str, copy: str) -> None:
    with open_file(file) as source, open(copy, "wb") as target:
        shutil.copyfileobj(source, target, 32 << 20)


def _allocate(file: str, size: int, dtype: Any) -> None:
    np.lib.format.open_memmap(file, "w+", dtype, (int(size),))
    # A full disk is then an error here, and not a signal that kills the worker when it writes to the map.
    if hasattr(os, "posix_fallocate"):
        with open(file, "r+b") as stream:
            os.posix_fallocate(stream.fileno(), 0, Path(file).stat().st_size)


def _map(file: str) -> Any:
    if file.endswith(".npy"):
        return np.asarray(np.load(file, mmap_mode="r"))
    return pa.ipc.open_file(pa.memory_map(file)).get_batch(0).column(0)


def _read_only(array: Any) -> Any:
    """As a mapped array is, so that a kernel is compiled once for both."""
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array
