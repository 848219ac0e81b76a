import subprocess
import sys

import pytest
from pydantic import ValidationError

from recsys_spark.errors import InputError
from recsys_spark.inputs.settings import InputSettings, TextFormat
from recsys_spark.inputs.sources import Source, is_delta, list_input

AUTO = TextFormat()


def find_sources(path, text_format, exclude=None):
    return list_input(path, text_format, exclude).sources


def test_a_folder_gives_its_data_files_with_their_formats_and_partitions(write):
    clutter = ["_SUCCESS", ".a.csv.crc", "README.txt", "_temporary/0/a.csv", "warehouse/events/a.parquet", "~$a.csv"]
    data = {"a.CSV.gz": "", "day=1/shop=a%20b/part-0": "PAR1", "export.txt": '{"user": 1}', "u.data": "1\t2"}
    folder = write(dict.fromkeys(clutter, "") | data)
    sources = find_sources(str(folder), AUTO, exclude=str(folder / "warehouse"))
    assert [(source.format, source.partitions) for source in sources] == [
        ("csv", ()),
        ("parquet", (("day", "1"), ("shop", "a b"))),
        ("json", ()),
        ("csv", ()),
    ]


def test_globs_match_each_file_once(write):
    folder = write({"day=1/a.csv": "x", "day=2/b.csv": "x", "day=2/c.json": "x"})
    assert len(find_sources(f"{folder}/**", AUTO)) == 3
    assert [source.partitions for source in find_sources(f"{folder}/*/*.csv", AUTO)] == [
        (("day", "1"),),
        (("day", "2"),),
    ]


@pytest.mark.parametrize(
    ("path", "message"),
    [("none/*.csv", "No file matches"), ("empty", "no data files"), ("_a.csv", "Rename"), ("", "is a Delta table")],
)
def test_paths_that_cannot_be_read(write, path, message):
    folder = write({"empty/_SUCCESS": "", "_a.csv": "x", "table/_delta_log/0.json": "{}"})
    with pytest.raises(InputError, match=message):
        find_sources(f"{folder}/{path}", AUTO)


def test_a_table_is_one_source(write):
    folder = str(write({"_delta_log/0.json": "{}", "old.parquet": "", "new.parquet": ""}))
    assert find_sources(folder, AUTO) == [Source(folder, "delta")]
    assert find_sources("table:shop.log", AUTO) == find_sources("shop.log", TextFormat(format="table"))
    assert is_delta(folder, AUTO)
    assert not is_delta("table:shop.log", AUTO)


@pytest.mark.parametrize("bad", [{"encoding": "klingon"}, {"time_zone": "Mars"}, {"separator": '"'}, {"user": ""}])
def test_bad_settings_are_refused(bad):
    with pytest.raises(ValidationError):
        InputSettings(**bad)


def test_finding_sources_loads_no_heavy_library():
    code = "import sys, recsys_spark.inputs.sources; assert not {'pyspark', 'pandas', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
