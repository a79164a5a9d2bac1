"""The answers given so far, kept beside the output so that a killed run can go on."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import orjson

from tiertune.chain.locks import lock
from tiertune.errors import UserError
from tiertune.files import Json, remove


class Journal:
    """A line for each batch. Its name is a digest of all that decides an answer, so no other run reads it."""

    def __init__(self, folder: Path, key: str) -> None:
        self._path = folder / f"{key}.jsonl"
        self.answers: dict[int, Json] = {}
        with self._path.open("a+b") as file:
            whole = file.seek(0)
            with suppress(orjson.JSONDecodeError):
                for line in iter(file.readline, b""):
                    if line.endswith(b"\n"):
                        self.answers.update(orjson.loads(line))
                        whole = file.tell()
            file.truncate(whole)

    def add(self, answers: Mapping[int, Json]) -> None:
        with self._path.open("ab") as file:
            file.write(orjson.dumps(list(answers.items()), option=orjson.OPT_APPEND_NEWLINE))
        self.answers.update(answers)


@contextmanager
def journals_beside(out: Path) -> Iterator[Path]:
    """Yields their folder, which goes only when the block ends well."""
    folder = out.with_name(f".{out.name}.work")
    if (held := lock(folder / "lock", wait=False)) is None:
        raise UserError(f"Another run is writing {out}. Wait for it, or give another --out.")
    with held:
        yield folder
        remove(folder)
