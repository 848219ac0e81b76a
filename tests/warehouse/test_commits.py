from concurrent.futures import ThreadPoolExecutor

import pytest

from recsys_spark.storage.local import LocalFileSystem
from recsys_spark.warehouse.store import Warehouse


def note(folder, text):
    Warehouse(folder).commit(lambda state: state.former_delta.append(text))


def test_concurrent_commits_lose_nothing(tmp_path):
    names = sorted(map(str, range(150)))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: note(tmp_path, name), names))
    assert sorted(Warehouse(tmp_path).state().former_delta) == names
    assert len(list((tmp_path / "_commits").iterdir())) < 110


@pytest.mark.parametrize("others", [105, 300])
def test_a_writer_that_stalls_is_redone_on_top(tmp_path, monkeypatch, others):
    create = LocalFileSystem.create

    def stall(files, path, content):
        monkeypatch.undo()
        for number in range(others):
            note(tmp_path, str(number))
        return create(files, path, content)

    monkeypatch.setattr(LocalFileSystem, "create", stall)
    note(tmp_path, "stalled")
    assert Warehouse(tmp_path).state().former_delta == [*map(str, range(others)), "stalled"]
