"""Any file to raw rows. Its content decides its format; the extension only breaks a tie."""

import re
from collections.abc import Iterator
from pathlib import Path

from tiertune.data.limits import Unreadable
from tiertune.data.readers.binary import columnar_rows, workbook_rows
from tiertune.data.readers.decoding import decompressed, open_text
from tiertune.data.readers.json_files import json_rows
from tiertune.data.readers.raw import Hints, RawRow
from tiertune.data.readers.text_files import PROSE, text_rows

_REFUSED = {
    rb"\xd0\xcf\x11\xe0": "it is an old or password-protected Office file. Save it as plain .xlsx or CSV.",
    rb"%PDF-": "it is a PDF. Extract its text first.",
    rb"(?s)7z\xbc\xaf|.{257}ustar *\0": "it is an archive. Unpack it first.",
    rb"version https://git-lfs": "it is a Git LFS pointer, not the data. Run `git lfs pull`.",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml)": "it is a web page or XML. Export JSON or CSV.",
}


def read_rows(path: Path, hints: Hints, scratch: Path) -> Iterator[RawRow]:
    suffix = Path(re.sub(r"\.(gz|gzip|zst|zstd|bz2|xz)$", "", path.name.lower())).suffix
    with (path := decompressed(path, scratch / "decompressed")).open("rb") as stored:
        start = stored.read(4096)
    if problem := next((problem for magic, problem in _REFUSED.items() if re.match(magic, start)), None):
        raise Unreadable(problem)
    if start.startswith((b"PK\x03\x04", b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
        yield from workbook_rows(path, hints) if start.startswith(b"PK") else columnar_rows(path, start)
        return
    try:
        with open_text(path, hints) as file:
            if (opening := file.read(2**16)).lstrip().startswith("```") and suffix not in PROSE:
                raise Unreadable("it starts with a Markdown code fence. Remove the lines with ```.")
            mark = r"(?m)^[ \t]*[{\[]" if suffix.endswith(("json", "jsonl")) else r'^\s*(\{\s*"|\[\s*[{\[\]])'
            yield from json_rows(file, hints) if re.search(mark, opening) else text_rows(file, hints, suffix)
    except UnicodeError as error:
        raise Unreadable(f"it is cut off, or in another `encoding` ({error}). Save it as UTF-8.") from None
