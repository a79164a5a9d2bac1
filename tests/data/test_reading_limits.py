"""Small files that stand for huge or impossible ones get one short error, within a cap on memory and time."""

import io
import subprocess
import sys
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.corpora import workbook

HUGE = "a" * 15 * 2**20
READ = """
import resource, sys
from pathlib import Path
from tiertune.data.limits import Unreadable
from tiertune.data.readers import read_rows
from tiertune.data.readers.raw import Hints

resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for path in map(Path, sys.argv[1:]):
    try:
        rows = read_rows(path, Hints(lambda names: "text" in names, id), path.parent)
        print(sum(1 for _ in rows), "rows", flush=True)
    except Unreadable as error:
        print(error, flush=True)
"""


def repeated(count):
    return pa.DictionaryArray.from_arrays([0] * count, [HUGE])


def parquet(column, **options):
    pq.write_table(pa.table({"text": column}), file := io.BytesIO(), compression="zstd", **options)
    return file.getvalue()


def arrow(column):
    columns, file = pa.table({"text": column}), io.BytesIO()
    with pa.ipc.new_stream(
        file, columns.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
    ) as writer:
        writer.write_table(columns)
    return file.getvalue()


def nested(levels):
    column = pa.array([1])
    for _ in range(levels):
        column = pa.StructArray.from_arrays([column], ["a"])
    return column


def edited_workbook(cells, old, new):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook(Rows=cells))) as book, zipfile.ZipFile(file, "w", 8) as edited:
        for name in book.namelist():
            edited.writestr(name, book.read(name).replace(old.encode(), new.encode()))
    return file.getvalue()


def workbook_of_one_shared_text():
    file, plain = io.BytesIO(), workbook(Rows=[["text"]] + [[0]] * 500)
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    part = f'<Override PartName="/xl/strings.xml" ContentType="{kind}"/></Types>'.encode()
    space = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    with zipfile.ZipFile(io.BytesIO(plain)) as book, zipfile.ZipFile(file, "w", 8) as edited:
        for name in book.namelist():
            edited.writestr(name, book.read(name).replace(b't="n"', b't="s"').replace(b"</Types>", part))
        edited.writestr("xl/strings.xml", f'<sst xmlns="{space}"><si><t>{HUGE}</t></si></sst>')
    return file.getvalue()


FILES = {
    "repeated.xlsx": (workbook_of_one_shared_text, "over 200 times"),
    "repeated.parquet": (lambda: parquet(repeated(1000), store_schema=False), "over 200 times"),
    "repeated-in-one-row.parquet": (
        lambda: parquet(pa.ListArray.from_arrays([0, 1000], repeated(1000)), store_schema=False),
        "over 200 times",
    ),
    "repeated.arrow": (lambda: arrow(repeated(1000)), "over 200 times"),
    "deep.parquet": (lambda: parquet(nested(80), store_schema=False), "64 levels"),
    "far-date.parquet": (lambda: parquet(pa.array([2**31 - 1], pa.date32())), "impossible value"),
    "far-time.arrow": (lambda: arrow(pa.array([2**62], pa.timestamp("ms"))), "impossible value"),
    "no-such-zone.arrow": (lambda: arrow(pa.array([0], pa.timestamp("s", "No/Where"))), "impossible value"),
    "no-such-day.xlsx": (
        lambda: edited_workbook([["text"], [7]], 't="n"><v>7', 't="d"><v>2024-02-30'),
        "impossible value",
    ),
    "deep-member.json": (lambda: b'{"rows": ' + b'{"a": ' * 100_000, "64 levels"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name, (content, _) in FILES.items():
        (folder / name).write_bytes(content())
    assert (folder / "repeated.parquet").stat().st_size < 4096
    command = [sys.executable, "-c", READ, *(folder / name for name in FILES)]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stderr) == (0, "")
    return dict(zip(FILES, ended.stdout.splitlines(), strict=True))


@pytest.mark.parametrize("name", FILES)
def test_a_file_past_a_limit_gets_one_short_error(outcomes, name):
    assert FILES[name][1] in outcomes[name]
    assert len(outcomes[name]) < 300
