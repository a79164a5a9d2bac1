"""Checks that run before training and before a download, and that `doctor` shows."""

import shutil
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

import torch

from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.findings import Finding
from tiertune.modeling.architecture import Model, skeleton
from tiertune.modeling.device import Runtime, choose_runtime
from tiertune.training.memory import Footprint
from tiertune.training.sharing import check_sharing, obstacle

SHORT_EXAMPLE_TOKENS = 128


def check_download(tier: Tier, folder: Path, download_bytes: int) -> list[Finding]:
    """`folder` holds the model's config. The tokens are not known yet, so they are taken to be short."""
    shapes = skeleton(folder, tier)
    runtime = choose_runtime(tier, shapes.config.model_type)
    longest = min(tier.max_seq_length, SHORT_EXAMPLE_TOKENS)
    download = disk(folder, download_bytes, f"the download of {tier.model}")
    return [*check_tier(tier, shapes, runtime, longest, Path()), download]


def refuse(findings: Iterable[Finding]) -> None:
    if faults := [finding.message for finding in findings if not finding.ok]:
        raise UserError(" ".join(faults))


def check_tier(
    tier: Tier, shapes: Model, runtime: Runtime, longest: int, results: Path | None, image_tokens: int = 0
) -> Iterator[Finding]:
    """`image_tokens` is the most that stand for images in one example."""
    footprint = Footprint.of(shapes, tier, runtime, image_tokens / longest)
    yield _device(tier, runtime)
    yield from _libraries(tier, runtime)
    yield from check_sharing(tier, shapes)
    yield _memory(tier, shapes, runtime, footprint, longest)
    if results is None:
        return
    purpose = f"checkpoints, `replay_points: {tier.replay_points}` and the trained model"
    yield disk(results, saved_bytes(tier, footprint), purpose)


def saved_bytes(tier: Tier, footprint: Footprint) -> int:
    """Weights and two moments in each checkpoint, one more being written, then the model twice."""
    saved = footprint.parameters if tier.method == "lisa" else footprint.trained_parameters
    # Under `keep_best`, the best epoch so far has a replay point beside that of the current one.
    points = tier.replay_points + tier.keep_best if tier.replay_points else 0
    return saved * (12 * (tier.keep_checkpoints + points + 1) + 8)


def disk(folder: Path, needed: int, purpose: str) -> Finding:
    free = shutil.disk_usage(folder).free
    message = (
        f"Disk: {_gigabytes(needed)} for {purpose}, and {_gigabytes(free)} is free in {folder.absolute()}."
    )
    return Finding(needed <= free, message + ("" if needed <= free else " Make room there."))


def _device(tier: Tier, runtime: Runtime) -> Finding:
    if runtime.on_gpu and tier.gpus > torch.cuda.device_count():
        return Finding(
            False, f"`gpus: {tier.gpus}` is set, and this machine has {torch.cuda.device_count()}."
        )
    return Finding(True, f"Device: {runtime.device_name}, {runtime.precision}, {runtime.backend} backend.")


def _libraries(tier: Tier, runtime: Runtime) -> Iterator[Finding]:
    for name in (*tier.report_to, *(["unsloth"] if runtime.backend == "unsloth" else [])):
        if find_spec(name) is None:
            yield Finding(
                False, f"The config asks for {name}, which is not installed: it is the extra `{name}`."
            )
    if tier.optimizer.startswith("paged") and not runtime.on_gpu:
        yield Finding(
            False, f"`optimizer: {tier.optimizer}` pages a GPU's memory. On a CPU use `adamw_8bit`."
        )


def _memory(tier: Tier, shapes: Model, runtime: Runtime, footprint: Footprint, longest: int) -> Finding:
    needed = footprint.least(longest) * (1 if runtime.on_gpu else tier.gpus)
    message = (
        f"Memory: {tier.model} ({footprint.parameters / 1e9:.2f}B parameters) needs at least "
        f"{_gigabytes(needed)}, and {runtime.device_name} has {_gigabytes(runtime.memory_bytes)}."
    )
    if needed <= runtime.memory_bytes:
        return Finding(True, message)
    lighter = "" if tier.quantized else "`method: qlora`, "
    message += f" Use {lighter}a smaller model, or a GPU with more memory."
    if count := _ranks_to_share(tier, shapes, runtime, footprint, longest):
        message += (
            f" The weights fit, and {longest:,} tokens at once do not: on {count} GPUs with this much memory "
            f"each, `gpus: {count}` and `sequence_parallel: {count}` would split them."
        )
    return Finding(False, message)


def _ranks_to_share(
    tier: Tier, shapes: Model, runtime: Runtime, footprint: Footprint, longest: int
) -> int | None:
    """The fewest that could hold the longest example together, if it is what does not fit."""
    if tier.task != "chat" or not footprint.resident < runtime.memory_bytes < footprint.least(longest):
        return None
    count = tier.sequence_parallel
    while not obstacle(shapes, tier, count := count + 1):
        sharing = tier.model_copy(update={"sequence_parallel": count, "sharding": "ddp"})
        if Footprint.of(shapes, sharing, runtime).least(longest) <= runtime.memory_bytes:
            return count
    return None


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"
