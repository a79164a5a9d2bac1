"""What `doctor` says of a tier: whether it can train here, how much work that is, and for how long."""

import time
from collections.abc import Iterator
from pathlib import Path

import torch

from tiertune.chain.pins import read_pin
from tiertune.chain.plan import Plan
from tiertune.config import Tier
from tiertune.examples import Examples, needs_transformers
from tiertune.findings import Finding
from tiertune.jobs.generation import generated_sources
from tiertune.jobs.training import Train
from tiertune.modeling.architecture import Model, projections, skeleton
from tiertune.modeling.device import Runtime, choose_runtime
from tiertune.objectives import objective_for
from tiertune.training.download import HubModel
from tiertune.training.images import check_images, tower_flops
from tiertune.training.preflight import SHORT_EXAMPLE_TOKENS, check_download, check_tier
from tiertune.training.sampler import Sampler

_ASSUMED_SHARE_OF_MATRIX_RATE = 0.5


def model_is_here(job: Train) -> bool:
    return job.base_model.is_local or not Plan().reason(job.base_model) or _on_the_hub(job.tier).is_cached


def rows_to_generate(job: Train) -> list[str]:
    """The sources whose teacher is still to be asked. That costs hours or money, so `doctor` leaves it."""
    return [source.name for source in generated_sources(job.project) if Plan().reason(source)]


def diagnose(
    job: Train, tokens_per_second: float | None, hourly_price: float | None = None
) -> Iterator[Finding]:
    """If the model is here, the tier's tokens must be built, unless its rows are still to be generated."""
    tier, awaited = job.tier, " and ".join(rows_to_generate(job))
    if not model_is_here(job):
        model = _on_the_hub(tier)
        model.download(weights=False)
        yield from check_download(tier, model.folder, model.missing_bytes)
        if awaited:
            yield Finding(
                True, f"Work: known once the model is here and the rows of {awaited} are generated."
            )
        else:
            yield Finding(
                True, "Work: known once the model is here. Run `snakemake --cores 1 fetch`, and ask again."
            )
        return

    shapes = skeleton(job.base_model.model_folder, tier)
    if awaited:
        runtime = choose_runtime(tier, shapes.config.model_type)
        yield from check_tier(tier, shapes, runtime, min(tier.max_seq_length, SHORT_EXAMPLE_TOKENS), Path())
        yield Finding(True, f"Work: known once the rows of {awaited} are generated. Ask again then.")
        return
    runtime = choose_runtime(
        tier, None if needs_transformers(job.encode.folder) else shapes.config.model_type
    )
    examples = Examples(job.encode.folder / "train")
    group_size = objective_for(tier).group_size
    longest, in_images = (
        int(each.max()) * group_size for each in (examples.lengths, examples.image_tokens())
    )
    yield from check_tier(tier, shapes, runtime, longest, Path(), in_images)
    held_out = Examples(job.encode.folder / "eval") if tier.evaluates_while_training else None
    yield from check_images(tier, runtime.backend, examples, held_out)

    sampler = Sampler(examples.ids, tier, job.project.config.seed, group_size)
    tokens, trained = (sampler.total(sizes.tolist()) for sizes in (examples.lengths, examples.trained_tokens))
    yield Finding(
        True, f"Work: {sampler.steps:,} steps over {tokens:,} tokens, of which {trained:,} are trained on."
    )
    rate, basis = tokens_per_second, "as stated"
    if rate is None:
        flops = matrix_rate(runtime) * tier.ranks
        in_text = _flops_per_token(shapes, trained / tokens, tier.has_adapter)
        in_tower = tower_flops(shapes, tier, examples, sampler) / tokens
        rate = _ASSUMED_SHARE_OF_MATRIX_RATE * flops / (in_text + in_tower)
        basis = f"if training reaches half of the {flops / 1e9:,.0f} GFLOP/s just measured"
    seconds = tokens / rate
    yield Finding(True, f"Time: {duration(seconds)} at {rate:,.{0 if rate >= 10 else 3}f} tokens/s, {basis}.")
    if hourly_price is not None:
        cost = hourly_price * seconds / 3600
        amount = "under 0.01" if 0 < cost < 0.01 else f"{cost:,.2f}"
        yield Finding(True, f"Cost: {amount} at {hourly_price:g} an hour, for the training steps alone.")


def duration(seconds: float) -> str:
    if seconds < 90:
        return "about a minute" if seconds >= 45 else "under a minute"
    return f"{seconds / 60:.0f} minutes" if seconds < 90 * 60 else f"{seconds / 3600:,.1f} hours"


def matrix_rate(runtime: Runtime) -> float:
    """Floating-point operations a second, in the fastest of a few large products."""
    torch.set_num_threads(runtime.threads)
    size = 8192 if runtime.on_gpu else 1024
    matrix = torch.randn(size, size, device=runtime.device, dtype=runtime.dtype)
    seconds = []
    for _ in range(4):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)


def _flops_per_token(shapes: Model, trained_share: float, frozen: bool) -> float:
    """A product forward and one back for each weight, and one more where the weight is itself trained."""
    layers = sum(
        parameter.numel() for module in projections(shapes).values() for parameter in module.parameters()
    )
    head = shapes.get_input_embeddings().weight.numel() * trained_share
    return float(2 * (2 if frozen else 3) * (layers + head))


def _on_the_hub(tier: Tier) -> HubModel:
    return HubModel.look_up(tier, read_pin("models", tier.model, tier.revision))
