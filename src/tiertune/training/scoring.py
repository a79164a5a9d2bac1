"""A teacher's or a reference model's scores for a tier's examples, in blocks that outlive a kill."""

import logging
import shutil
from pathlib import Path

import numpy as np
import torch

from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.examples import Examples
from tiertune.files import commit, read_json
from tiertune.modeling.losses import Loss, each_example
from tiertune.modeling.prompts.images import has_processor, read_processing
from tiertune.training.cpu.fused import use_faster_multiplication

log = logging.getLogger(__name__)

_BLOCK_EXAMPLES = 256
# A short example alone would spend its time reading the weights.
_CPU_PASS_TOKENS = 512


def write_scores(loss: Loss, examples: Examples, scratch: Path, out: Path) -> None:
    """`out` gets a row of float32 for each trained token, in the examples' order."""
    if not loss.runtime.on_gpu:
        use_faster_multiplication(loss.model)
    blocks = []
    for start in range(0, len(examples), _BLOCK_EXAMPLES):
        blocks.append(block := scratch / f"{out.stem}-{start}.bin")
        if block.exists():
            continue
        end = min(start + _BLOCK_EXAMPLES, len(examples))
        found = each_example(loss, [examples[position] for position in range(start, end)], _CPU_PASS_TOKENS)
        scores = torch.cat([rows for rows, _ in found])
        if not scores.isfinite().all():
            raise UserError("The scoring model's predictions are not finite. Try `precision: fp32`.")
        (draft := scratch / "block.partial").write_bytes(np.asarray(scores, "<f4").tobytes())
        commit(draft, block)
        log.info("%s: %d of %d examples scored", out.stem, end, len(examples))
    with out.open("wb") as whole:
        for block in blocks:
            with block.open("rb") as part:
                shutil.copyfileobj(part, whole)


def require_same_processor(examples: Examples, teacher: Path, student: Tier, teacher_name: str) -> None:
    """`teacher` holds its base model, which is given the student's pixels and image tokens."""
    image = examples.first_image()
    if image and not (has_processor(teacher) and read_processing(teacher, student) == image.processing):
        raise UserError(
            f"The student's rows have images, and the teacher {teacher_name} does not read images as the "
            "student does. Choose two models with the same image processor."
        )


def require_same_tokenizer(student: Path, teacher: Path, teacher_name: str) -> None:
    """The teacher reads the student's token ids and predicts its own, so each id must mean the same."""
    ours, theirs = (read_json(folder / "tokenizer.json") for folder in (student, teacher))
    for each in (ours, theirs):
        each["added_tokens"] = {token["id"]: token["content"] for token in each["added_tokens"]}
    for part in ("model", "added_tokens"):
        if ours[part] != theirs[part]:
            raise UserError(
                f"The teacher {teacher_name} has another tokenizer than its student: `{part}` differs in "
                "tokenizer.json. Choose two models of one family, and give both the same `chat_template`."
            )
