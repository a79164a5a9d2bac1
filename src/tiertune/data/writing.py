"""The corpus's files: each row read goes into exactly one of train, eval, test and rejected."""

from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
import orjson

from tiertune.data.content import CONTENT_KEYS, answer_text, prompt_text, system_text
from tiertune.data.corpus import SIDES, Corpus
from tiertune.data.reasons import REASONS
from tiertune.files import Json, link_or_copy
from tiertune.records import IMAGES, Origin


def write_kept(corpus: Corpus, folder: Path) -> None:
    """In the order of their ids, so that the order in which they were read leaves no trace."""
    kept = np.flatnonzero(corpus.kept)
    kept = kept[np.argsort(corpus.ids[kept])]
    _, firsts, which = np.unique(corpus.ties[kept], return_index=True, return_inverse=True)
    lowest_tied_ids = corpus.ids[kept][firsts][which]
    splits = {side: split for split, side in SIDES.items()}
    with ExitStack() as stack:
        files = {name: stack.enter_context(_open(folder, name)) for name in (*SIDES, "origins", "subgroups")}
        for index, group in zip(kept.tolist(), lowest_tied_ids.tolist(), strict=True):
            row, source, split = corpus.row(index), corpus.source_of(index), splits[corpus.sides[index]]
            content = {key: row[key] for key in CONTENT_KEYS if key in row}
            _write(files[split], {"id": row["id"], "source": source} | content)
            for name in row.get("images", ()):
                if not (folder / IMAGES / name).exists():
                    link_or_copy(corpus.image_file(index, name), folder / IMAGES / name)
            origin = Origin(row["id"], split, source, row["file"], row["line"], f"{group:016x}")
            _write(files["origins"], origin)
            if split != "train" and "subgroups" in row:
                _write(files["subgroups"], {"id": row["id"], "values": row["subgroups"]})


def write_rejected(corpus: Corpus, folder: Path) -> None:
    """`rejected.jsonl` quotes nothing. `rejected_text.jsonl` stays in the store, for `tiertune trace`."""
    with _open(folder, "rejected") as rejected, _open(folder, "rejected_text") as texts:
        for index in np.flatnonzero(~corpus.kept).tolist():
            row = corpus.row(index)
            place = {"source": corpus.source_of(index), "file": row["file"], "line": row["line"]}
            place["reason"] = REASONS[corpus.reasons[index]]
            extras: Json = {key: row[key] for key in ("detail", "id") if key in row}
            if index in corpus.kept_instead:
                extras["duplicate_of"] = f"{corpus.ids[corpus.kept_instead[index]]:016x}"
            _write(rejected, place | extras)
            parts = [prompt_text(row), answer_text(row), system_text(row)] if "id" in row else []
            parts += row.get("images", ())
            _write(texts, place | {"id": row.get("id"), "text": "\n".join(parts).strip()})


def _open(folder: Path, name: str) -> IO[bytes]:
    return (folder / f"{name}.jsonl").open("wb", buffering=2**20)


def _write(file: IO[bytes], row: object) -> None:
    file.write(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))
