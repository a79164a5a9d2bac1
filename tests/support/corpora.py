"""Corpora built by the real stage scripts, in this process."""

import csv
import io
import json
import random
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.project import ProjectFolder
from tiertune.files import read_json, read_jsonl
from tiertune.jobs.data import Curate


@dataclass(frozen=True)
class Built:
    folder: Path

    def rows(self, name):
        return list(read_jsonl(self.folder / f"{name}.jsonl"))

    @property
    def summary(self):
        return read_json(self.folder / "summary.json")

    @property
    def kept(self):
        """In the order of their sources, files and lines."""
        records = {row["id"]: row for row in self.rows("train") + self.rows("eval") + self.rows("test")}
        origins = sorted(self.rows("origins"), key=lambda row: (row["source"], row["file"], row["line"]))
        return [records[origin["id"]] for origin in origins]

    @property
    def texts(self):
        """Each kept row as a tuple of what its turns say."""
        return [
            tuple(turn["content"] for turn in row["messages"]) if "messages" in row else row["text"]
            for row in self.kept
        ]

    @property
    def rejections(self):
        return [(row["line"], row["reason"]) for row in self.rows("rejected")]

    @property
    def sides(self):
        """The side of each kept row of a lone file, by its line."""
        return {row["line"]: row["split"] for row in self.rows("origins")}

    @property
    def warnings(self):
        return "\n".join(self.summary["warnings"])


class Corpora:
    """Each build gets a new project folder."""

    def __init__(self, root):
        self._root, self._count = root, 0

    def project(self, files, sources=None, seed=42, **data):
        """`files` maps names to bytes, text or rows. Without `sources`, each is a source."""
        self._count += 1
        project = ProjectFolder(self._root / str(self._count))
        project.path.mkdir()
        for name, content in files.items():
            content = jsonl(content) if isinstance(content, list) else content
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_bytes(content.encode() if isinstance(content, str) else content)
        sources = sources or {name.partition(".")[0]: {"path": name} for name in files}
        data = {"max_rejected_fraction": 1, "sources": sources} | data
        project.write_config({"seed": seed, "data": data, "tiers": {"tier1": {"model": "unused"}}})
        return project

    def build(self, files, sources=None, **data):
        return build(self.project(files, sources, **data))

    def of(self, content, name="rows.jsonl", source=None, **data):
        return self.build({name: content}, {"rows": {"path": name} | (source or {})}, **data)


def build(project):
    return Built(project.build(Curate, "all"))


def refusal(capsys, action, *arguments, **options):
    """What the user reads when `action` stops."""
    capsys.readouterr()
    with pytest.raises(SystemExit):
        action(*arguments, **options)
    return capsys.readouterr().err


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def table(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **{"lineterminator": "\n"} | dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def workbook(**sheets):
    import openpyxl

    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for number, row in enumerate(rows, 1):
            for column, value in enumerate(row, 1):
                value, number_format = value if isinstance(value, tuple) else (value, None)
                cell = sheet.cell(number, column, value)
                if number_format:
                    cell.number_format = number_format
                elif isinstance(value, str):
                    cell.data_type = "s"
    book.save(file)
    return file.getvalue()


def parquet(rows):
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file)
    return file.getvalue()


def prose(seed, words=60):
    """Made-up words, none of them a number or a negation."""
    generator = random.Random(seed)
    return " ".join("".join(generator.choices("bcdfghklm", k=7)) for _ in range(words))


def qa(prompt, answer, **fields):
    return {"question": prompt, "answer": answer, **fields}


def distinct_rows(count, start=0, **fields):
    return [qa(prose(n, 12), prose(f"answer {n}", 8), **fields) for n in range(start, start + count)]
