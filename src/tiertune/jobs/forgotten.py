"""The marks that keep forgotten rows out of later builds. They lie beside the config, not in results/."""

import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tiertune.chain.digests import Digests
from tiertune.chain.project import STORE
from tiertune.errors import UserError
from tiertune.files import Json, read_json
from tiertune.identity import key

FORGOTTEN = Path("forgotten")
MARKS = ".marks.json"
PENDING = ".pending.json"
"""What a `forget` that was cut off still has to do."""


def mark_files() -> dict[str, Path]:
    """By the name of their receipt."""
    return {path.name.removesuffix(MARKS): path for path in sorted(FORGOTTEN.glob(f"[!.]*{MARKS}"))}


def pending_files() -> list[Path]:
    return sorted(FORGOTTEN.glob(f"[!.]*{PENDING}"))


def refuse_unfinished_forget() -> None:
    if pending_files():
        raise UserError("`tiertune forget` was cut off. Run it again, with --yes, to finish it.")


@dataclass(frozen=True)
class Marks:
    """A mark is a salted digest of a key, such as a row's id or one of its cells."""

    by_salt: dict[str, dict[str, str]]
    """The name of each mark's receipt. A project has one salt, unless two folders were merged."""

    @classmethod
    def read(cls) -> Self:
        by_salt: dict[str, dict[str, str]] = {}
        for name, path in mark_files().items():
            try:
                stored = read_json(path)
                by_salt.setdefault(stored["salt"], {}).update(dict.fromkeys(stored["marks"], name))
            except (KeyError, TypeError, ValueError):
                raise UserError(
                    f"{path} is damaged, so forgotten rows could come back. Restore it."
                ) from None
        return cls(by_salt)

    def __bool__(self) -> bool:
        return bool(self.by_salt)

    def receipt_for(self, keys: Iterable[str]) -> str | None:
        for one in keys:
            for salt, marks in self.by_salt.items():
                if receipt := marks.get(_mark(salt, one)):
                    return receipt
        return None

    def of_new(self, keys: Iterable[str]) -> Json:
        """The content of a file of marks."""
        salt = next(iter(self.by_salt), None) or secrets.token_hex(16)
        marks = sorted({_mark(salt, one) for one in keys if not self.receipt_for([one])})
        return {"format_version": 1, "salt": salt, "marks": marks}


def refuse_forgotten_weights(setting: str, paths: Iterable[Path], digests: Digests) -> None:
    """A copy of last week's model would bring the rows back. The store's own are built without them."""
    marks = Marks.read()
    for path in paths if marks else ():
        if STORE not in path.parents and (receipt := marks.receipt_for([key("weights", digests.of(path))])):
            raise UserError(
                f"{setting} starts from {path.parent}, which learnt from rows that were forgotten under the "
                f"receipt {receipt}. Start from a model that never saw them."
            )


def _mark(salt: str, known_by: str) -> str:
    return hashlib.sha256(f"{salt}\0{known_by}".encode(errors="replace")).hexdigest()[:32]
