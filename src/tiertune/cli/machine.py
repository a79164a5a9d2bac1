"""Commands that check this machine."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from tiertune.chain.environment import package_versions
from tiertune.chain.job import Job
from tiertune.chain.plan import Plan
from tiertune.chain.project import Project
from tiertune.cli.options import DEFAULT_CONFIG, ConfigOption
from tiertune.config import load_config
from tiertune.errors import UserError
from tiertune.findings import Finding
from tiertune.jobs.generation import Generate, generated_sources
from tiertune.jobs.training import Train
from tiertune.terminal import printable
from tiertune.workflow.image import ENTER, Image, surrounding_digest
from tiertune.workflow.launch import snakemake

app = typer.Typer()

OneTierOption = Annotated[
    str | None, typer.Option("--tier", help="One tier, as 1 or tier1. By default, all.")
]
RateOption = Annotated[
    float | None,
    typer.Option(
        "--tokens-per-second", min=0.001, help="The rate to count time at. By default it is estimated."
    ),
]
PriceOption = Annotated[
    float | None,
    typer.Option("--hourly-price", min=0, help="What an hour of all of a tier's machines costs."),
]


@app.command()
def doctor(
    tier: OneTierOption = None,
    tokens_per_second: RateOption = None,
    hourly_price: PriceOption = None,
    configfile: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Check that this machine can train the config's tiers, and say how long that will take."""
    config = load_config(configfile)
    names = [config.tier_name(tier)] if tier else list(config.tiers)
    if image := Image.named_in(config):
        if obstacle := image.obstacle():
            raise UserError(obstacle)
        entry = image.entry(image.options(config, ""))
        raise typer.Exit(subprocess.call([*entry, ENTER, "python", "-P", "-m", "tiertune", *sys.argv[1:]]))

    project = Project(config, image_digest=surrounding_digest() if config.strict else None)
    passed = [_show("This machine", _machine())]
    for source in generated_sources(project):
        passed.append(_show(f"Source {source.name}", _generator(source, configfile)))
    for name in names:
        passed.append(_show(name, _tier(Train(project, name), tokens_per_second, hourly_price, configfile)))
    raise typer.Exit(0 if all(passed) else 1)


def _machine() -> Iterator[Finding]:
    from tiertune.hardware import rocm

    versions = ", ".join(f"{name} {version}" for name, version in package_versions().items())
    yield Finding(True, f"Libraries: {versions}.")
    yield from rocm.findings()


def _generator(job: Generate, configfile: Path) -> Iterator[Finding]:
    from tiertune.generation.trial import try_one_request

    plan = Plan()
    if not plan.reason(job):
        yield Finding(True, f"Rows: all {job.summary.rows:,} are stored, so the teacher is not asked.")
        return
    for role, model in job.local_models().items():
        if not model.is_local and plan.reason(model):
            fetch = f"snakemake --cores 1 {model.receipt_path}"
            yield Finding(
                True, f"{role.capitalize()}: not tried until it is here. Run `{fetch}`, and ask again."
            )
            return
    _build(job.needs(), configfile)
    yield from try_one_request(job)


def _build(jobs: Sequence[Job], configfile: Path) -> None:
    if due := [job.receipt_path for job in jobs if Plan().reason(job)]:
        snakemake(due, configfile=configfile, options=["--quiet", "all"], to_stderr=True)


def _tier(
    job: Train, tokens_per_second: float | None, hourly_price: float | None, configfile: Path
) -> Iterator[Finding]:
    from tiertune.training.diagnosis import diagnose, model_is_here, rows_to_generate

    if (maker := job.base_model.maker) and Plan().reason(maker):
        yield Finding(True, f"Work: known once its base, {job.tier.model}, is built. Ask again then.")
        return
    # Counting steps takes the tokens, which training would make first in any case.
    if model_is_here(job):
        _build([job.base_model if rows_to_generate(job) else job.encode], configfile)
    yield from diagnose(job, tokens_per_second, hourly_price)


def _show(title: str, findings: Iterator[Finding]) -> bool:
    def line(finding: Finding) -> bool:
        mark = typer.style("ok  ", fg="green") if finding.ok else typer.style("FAIL", fg="red")
        typer.echo(f"  {mark}  {printable(finding.message)}")
        return finding.ok

    typer.secho(title, bold=True)
    try:
        return all([line(finding) for finding in findings])  # noqa: C419 (every finding is shown)
    except UserError as error:
        return line(Finding(False, str(error)))
