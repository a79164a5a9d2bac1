"""A short config for a user's own file."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import yaml

from tiertune.data.fields import plain_name
from tiertune.data.preview import PAIR, Preview, preview
from tiertune.data.reasons import UNSUPPORTED, Reason
from tiertune.data.recognition import LABELS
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
{learning}"""
_TEMPLATES = {"prompt": "{COLUMN}", "response": "{COLUMN}"}
_IMAGE = {"image": "images/{COLUMN}"}
_DPO = "    # objective: dpo  # Learn from the rejected answers too.\n"
_CLASSIFIER = "    # task: classification  # If each answer is one of a set of classes, or a number.\n"
_REGRESSION = "    # problem_type: regression  # For a number, this line too.\n"
_MULTI_LABEL = "    task: classification\n    problem_type: multi_label\n"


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
            learning=_learning(seen),
        )
        return cls(text, seen)

    @property
    def is_complete(self) -> bool:
        """Whether a run could read any row of the file."""
        return bool(self.seen.kinds) and not self.seen.needs_setting

    def findings(self) -> Iterator[str]:
        seen = self.seen
        if seen.needs_setting:
            yield f"The file cannot be read yet: {seen.needs_setting}"
            yield "That key goes under the source's `path` in config.yaml."
            return
        if count := seen.kinds.total() + seen.rejected.total():
            read = [f"{rows:,} as {kind}" for kind, rows in seen.kinds.most_common()]
            read += [f"{rows:,} rejected ({reason})" for reason, rows in seen.rejected.most_common()]
            yield f"Read the first {f'{count:,} rows' if count > 1 else 'row'}: {', '.join(read)}."
        else:
            yield "The file's shape is not recognised."
        if seen.first_fault:
            yield f"First rejected: {seen.first_fault}."
        keys = " and ".join(f"`{key}`" for key in _to_fill_in(seen))
        if keys and not seen.kinds:
            yield f"Its columns are: {', '.join(seen.columns)}. Fill in {keys} in config.yaml first."
        elif seen.unused:
            remedy = f" To learn from any of that, fill in {keys} in config.yaml."
            yield f"Not used: {', '.join(seen.unused)}.{remedy * bool(keys)}"
        if seen.has_label_lists:
            yield "Its answers are lists of labels, so tier1 is a multi-label classifier."
        elif _is_labelled(seen):
            yield "tier1 learns to write each label as text. For a classifier, set `task` in config.yaml."


def _to_fill_in(seen: Preview) -> dict[str, str]:
    """Templates make one answer of a row, and so would lose the other of a pair."""
    if Reason.MEDIA in seen.rejected:
        return _IMAGE
    if not seen.kinds:
        return _TEMPLATES if UNSUPPORTED.isdisjoint(seen.rejected) else {}
    return _TEMPLATES if seen.unused and PAIR not in seen.kinds else {}


def _is_labelled(seen: Preview) -> bool:
    """Beside a chat or an answer, a `label` says whether that is good."""
    used = {plain_name(name) for name in seen.columns if name not in seen.unused}
    return "chat" in seen.kinds and "text" in used and not used.isdisjoint(LABELS)


def _learning(seen: Preview) -> str:
    if seen.has_label_lists:
        return _MULTI_LABEL
    if PAIR in seen.kinds:
        return _DPO
    return _CLASSIFIER + _REGRESSION if _is_labelled(seen) or _to_fill_in(seen) else ""


def _commented(seen: Preview) -> str:
    if not (templates := _to_fill_in(seen)):
        return ""
    about = f"Its columns: {', '.join(seen.columns)}"
    if seen.needs_setting:
        about = f"The file cannot be read yet: {seen.needs_setting}"
    lines = ["".join(letter if letter.isprintable() else " " for letter in about)]
    lines += ["To use a line below, put a column in its braces and remove the `#`."]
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
