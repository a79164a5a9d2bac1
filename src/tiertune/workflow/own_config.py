"""A short config for a user's own file."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import yaml

from tiertune.data.preview import PAIR, Preview, preview
from tiertune.data.reasons import Reason
from tiertune.errors import UserError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_CONFIG = """\
data:
  sources:
    {name}:
      path: {path}
{templates}
tiers:
  tier1:
    model: {model}
    max_seq_length: 2048  # A row with more tokens is dropped, and listed.
    learning_rate: 2e-4
    num_epochs: 3
{objective}"""
_TEMPLATES = {"prompt": "{COLUMN}", "response": "{COLUMN}"}
_IMAGE = {"image": "images/{COLUMN}"}
_DPO = "    # objective: dpo  # Learn from the rejected answers too.\n"


@dataclass(frozen=True)
class OwnConfig:
    text: str
    seen: Preview

    @classmethod
    def for_file(cls, data: Path, model: str | None, folder: Path) -> Self:
        """The data is not copied, since `forget` could not reach an original that is in no source."""
        model = DEFAULT_MODEL if model is None else model
        if not model.strip():
            raise UserError("--model is empty. Give a Hub id or a folder.")
        seen = preview(data, "--data")
        text = _CONFIG.format(
            name=_scalar("_".join(re.findall("[A-Za-z0-9]+", data.name.partition(".")[0]))[:40] or "rows"),
            path=_scalar(_from(folder, data)),
            templates=_commented(seen),
            model=_scalar(_from(folder, Path(model)) if os.path.isdir(model) else model),  # noqa: PTH112
            objective=_DPO if PAIR in seen.kinds else "",
        )
        return cls(text, seen)

    def findings(self) -> Iterator[str]:
        kinds, rejected = self.seen.kinds, self.seen.rejected
        if not kinds and not rejected:
            yield "The file's shape is not recognised."
        else:
            read = [f"{count:,} as {kind}" for kind, count in kinds.most_common()]
            read += [f"{count:,} rejected ({reason})" for reason, count in rejected.most_common()]
            yield f"Read the first {kinds.total() + rejected.total():,} rows: {', '.join(read)}."
        keys = " and ".join(f"`{key}`" for key in _to_fill_in(self.seen))
        if not kinds:
            yield f"Its columns are: {', '.join(self.seen.columns)}. Fill in {keys} in config.yaml first."
        elif self.seen.unused:
            remedy = f" To learn from any of that, fill in {keys} in config.yaml."
            yield f"Not used: {', '.join(self.seen.unused)}.{remedy * bool(keys)}"


def _to_fill_in(seen: Preview) -> dict[str, str]:
    """Templates make one answer of a row, and so would lose the other of a pair."""
    if Reason.MEDIA in seen.rejected:
        return _IMAGE
    return _TEMPLATES if not seen.kinds or (seen.unused and PAIR not in seen.kinds) else {}


def _commented(seen: Preview) -> str:
    if not (templates := _to_fill_in(seen)):
        return ""
    columns = "".join(letter if letter.isprintable() else " " for letter in ", ".join(seen.columns))
    lines = [f"Its columns: {columns}", "To use a line below, put a column in its braces and remove the `#`."]
    lines += [f'{key}: "{template}"' for key, template in templates.items()]
    return "".join(f"      # {line}\n" for line in lines)


def _from(folder: Path, path: Path) -> str:
    """Relative where it is inside the project, which can then be moved whole."""
    path, folder = path.parent.resolve() / path.name, folder.resolve()
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def _scalar(text: str) -> str:
    """In quotes where YAML would read it as something else."""
    style = None if text.isprintable() else '"'
    return yaml.safe_dump(text, default_style=style, allow_unicode=True, width=2**20).split("\n")[0]
