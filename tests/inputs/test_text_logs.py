import gzip

import pytest

from recsys_spark.errors import InputError
from recsys_spark.inputs import text_files

CLEAN = 'user,item,note\n0042,"12"" vinyl",a\n42,"b,c",x\nü,NA,\nnull,#1,"y"\n'
PAIRS = [("0042", '12" vinyl'), ("42", "b,c"), ("ü", "NA"), ("null", "#1")]
BODY = CLEAN.partition("\n")[2]


def pairs(rows):
    return [(row["user"], row["item"]) for row in rows]


def test_resavings_give_the_same_rows(write, read):
    files = {
        "clean.csv": CLEAN,
        "a b [1] %20+é.csv": CLEAN.rstrip(),
        "windows.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "old-mac.csv": CLEAN.replace("\n", "\r"),
        "packed.csv.gz": gzip.compress(CLEAN.encode()),
        "titled.csv": f'"Orders" of May\nExported by:,me\n\nuser,item,note\n---,---,---\n{BODY}\n,,\n  \n',
        "joined.csv": CLEAN.replace("ü", "user,item,note\nü"),
        "padded.csv": CLEAN.replace("0042,", " 0042 , ").replace("ü,NA", '\u00a0ü," NA "'),
        "line-break.csv": CLEAN.replace(",x", ',"one,\n1,2,3\n""two"""'),
        "line-break-crlf.csv": "\ufeffTitle\r\n" + CLEAN.replace(",x", ',"one\ntwo"').replace("\n", "\r\n"),
        "semicolons.csv": "sep=;\n" + CLEAN.replace("user,", "User ID,").replace(",", ";").replace("b;c", "b,c"),
        "reordered.tsv": 'StockCode\tCustomerID\n12" vinyl\t0042\nb,c\t42\nNA\tü\n#1\tnull\n',
        "trailing.csv": "userId,itemId,note\n" + BODY.replace("\n", ",\n"),
        "lines.jsonl": '{"item":"12\\" vinyl","user":"0042"}\n{"user":42,"item":"b,c"}\n\n'
        '{"user":"ü","item":"NA"}\n{"user":"null","item":"#1"}',
    }
    _, rows = read(write(files | {"empty.csv": "", "header-only.csv": "user,item,note\n"}))
    assert {name: pairs(row for row in rows if row["file"] == name) for name in files} == dict.fromkeys(files, PAIRS)
    assert len(rows) == len(files) * len(PAIRS)
    assert {row["rejected"] for row in rows} == {None}


def test_files_with_one_name_in_two_folders_are_told_apart(write, read):
    _, rows = read(write({"event=view/a b.csv": "user,item\n1,a\n", "event=Buy/a b.csv": "user,item\n2,b\n"}))
    assert sorted((row["source"], row["user"], row["event"]) for row in rows) == [(0, "2", "buy"), (1, "1", "view")]


def test_headerless_files_are_read_once_their_columns_are_named(write, read):
    folder = write({"a.dat": "1::a,b::5\n2::c::3\n", "b.data": "3\td\t4\n", "c.csv": "rating,item,user\n1,e,4\n"})
    with pytest.raises(InputError, match=r"input\.columns"):
        read(folder)
    with pytest.raises(InputError, match=r"3 cells in a row, but input\.columns names 2"):
        read(folder, columns=("user", "item"))
    _, rows = read(folder, columns=("user", "item", "rating"))
    found = sorted((row["user"], row["item"], row["rating"]) for row in rows)
    assert found == [("1", "a,b", 5), ("2", "c", 3), ("3", "d", 4), ("4", "e", 1)]


@pytest.mark.parametrize("encoding", ["windows-1252", "utf-16"])
def test_other_encodings_need_the_setting(write, read, encoding):
    folder = write({"a.csv": "user,item\r\nü,€\r\nö,b\r\n".encode(encoding)})
    with pytest.raises(InputError, match=r"a\.csv.*input\.encoding"):
        read(folder)
    assert pairs(read(folder, encoding=encoding)[1]) == [("ü", "€"), ("ö", "b")]


@pytest.mark.parametrize("chunk", [7, 1 << 20])
def test_faults_far_below_the_head_are_found(write, read, monkeypatch, chunk):
    monkeypatch.setattr(text_files, "CHUNK", chunk)
    start = "user,item\n" + "1,a\n" * 5000
    files = {"open.csv": f'{start}2,"b\n3,c\n4,"d"\n', "end.csv": f'{start}2, "b\n', "fine.csv": f'{start}2,"b\nc"\n'}
    folder = write(files | {"latin.csv": f"{start}ü,a\n".encode("latin-1")})
    for name in ("open", "end"):
        with pytest.raises(InputError, match=rf"{name}\.csv, line 5002: a quote"):
            read(folder / f"{name}.csv")
    with pytest.raises(InputError, match=r"input\.encoding"):
        read(folder / "latin.csv")
    assert pairs(read(folder / "fine.csv")[1])[5000:] == [("2", "b\nc")]


def test_broken_rows_are_rejected_without_their_values(write, read):
    tail = "a,1,x\nb,2,y\nc,3,z\nd,e@example.org,4,y\ne,5"
    files = {"a.csv": f"note,user,item\n{tail}", "b.csv": f'note,user,item\n"1\n2",0,w\n{tail}'}
    _, rows = read(write(files | {"c.jsonl": '{"user":"1","item":"a"}\n{"user":"2","it'}))
    broken = [row for row in rows if row["rejected"]]
    assert sorted(row["file"] for row in broken) == ["a.csv", "a.csv", "b.csv", "b.csv", "c.jsonl"]
    assert {(row["rejected"], row["user"], row["item"]) for row in broken} == {("broken row", None, None)}


def test_json_numbers_are_exact_integer_ids(write, read):
    files = {
        "a.jsonl": '{"user":{"id":9007199254740993},"item":7.0}\n{"user":{"id":9007199254740992},"item":8}\n',
        "b.json": '[\n {"userId": 1,\n  "sku": 9007199254740993.0}\n]',
    }
    assert sorted(pairs(read(write(files), user="user id")[1])) == [(1, 2**53 + 1), (2**53, 8), (2**53 + 1, 7)]


@pytest.mark.parametrize(
    ("name", "content", "settings", "message"),
    [
        ("a.csv", "user_id,CustomerID,item\n1,2,3\n", {}, r"'user_id', 'CustomerID'.*input\.user"),
        ("a.csv", "who,item\n1,2\n", {}, r"no user column.*'who'.*input\.user"),
        ("a.csv", "shopper,item\n1,2\n", {"user": "shoper"}, "Did you mean 'shopper'"),
        ("a.csv", "user item\n1 2\n", {}, r"input\.separator"),
        ("a.csv", "user,item\n1,2\n", {"filter": "price > 1"}, r"input\.filter.*price"),
        ("a.csv", "user,item\n1,2\n", {"filter": "user ="}, r"input\.filter"),
        ("a.csv", "user,item,ts\n1,2,3\n", {"timestamp_format": "%Y-%m-%d"}, r"input\.timestamp_format"),
        ("a.csv", "user,item,ts\n1,2,3\n", {"timestamp_format": "dd/mm/yyyy"}, r"input\.timestamp_format"),
        ("a.csv", "user,item,ts\n1,2,2026031420\n", {}, "seconds or yyyyMMddHH"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-12], {}, "cannot be read"),
        ("a.xlsx", b"PK\x03\x04", {}, "save it as CSV"),
        ("a.parquet", b"PAR1", {}, "not a whole Parquet file"),
        ("a.json", '{\n"rows": []\n}', {}, "no user column.*'rows'"),
        ("a.json", '{"user":1,"item":{"a":2}}', {"item": "item"}, "cannot be the item.*'item.a'"),
        ("a.json", '{"user_id":1,"item":1}\n{"userId":1,"item":1}', {}, "one spelling"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(write, read, name, content, settings, message):
    with pytest.raises(InputError, match=message):
        read(write({name: content}), **settings)
