"""Commands that build a tier's targets, as `snakemake` does when given their paths."""

import os
from pathlib import Path
from typing import Annotated

import typer

from tiertune.chain.plan import Plan
from tiertune.chain.project import RESULTS
from tiertune.cli.answers import answer, project_as_a_run_sees_it
from tiertune.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, TierOption
from tiertune.config import load_config
from tiertune.files import read_json
from tiertune.jobs.evaluation import Evaluate
from tiertune.jobs.export import Convert, Merge
from tiertune.jobs.quantized import GateQuantized
from tiertune.workflow.launch import snakemake

app = typer.Typer()


@app.command()
def train(
    tier: TierOption = "tier1",
    max_steps: Annotated[
        int | None, typer.Option(min=1, help="Cap the run. It goes to results/TIER/trial, not final.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Changes nothing: a run always resumes.")] = False,
    configfile: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Train a tier, after whatever it needs that is missing or out of date."""
    folder = RESULTS / load_config(configfile).tier_name(tier)
    if max_steps is None:
        snakemake([folder / "final"], configfile=configfile)
    else:
        snakemake([folder / "trial"], configfile=configfile, overrides={"trial_steps": max_steps})


@app.command("eval")
def evaluate(
    tier: TierOption = "tier1", as_json: JsonOption = False, configfile: ConfigOption = DEFAULT_CONFIG
) -> None:
    """Compare a tier with its base model and show the result, training it first if that is due."""
    from tiertune.evaluation.pages import summary_lines

    project = project_as_a_run_sees_it(configfile)
    job = Evaluate(project, project.config.tier_name(tier))
    if is_due := Plan().reason(job):
        snakemake([job.page], configfile=configfile, to_stderr=True)
    # Where both streams lead to one place, the run has just shown the result there.
    if as_json or not (is_due and os.path.sameopenfile(1, 2)):
        report = read_json(job.page.with_suffix(".json"))
        answer(report, lambda report: [*summary_lines(report), f"See {job.page}"], as_json)


@app.command()
def export(
    tier: TierOption = "tier1",
    gguf: Annotated[bool, typer.Option(help="Also write model.gguf, and those of `export.quantize`.")] = True,
    as_json: JsonOption = False,
    configfile: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Write a tier's merged model and, for a chat tier, its GGUF files. A failed gate stops it."""
    project = project_as_a_run_sees_it(configfile)
    merge = Merge(project, project.config.tier_name(tier))
    targets: list[Path] = list(merge.published().values())
    if gguf and merge.tier.task == "chat":
        targets.append(Convert(project, merge.name).published()["model.gguf"])
        targets += [job.target for job in GateQuantized.all_of(project) if job.tier_name == merge.name]
    snakemake(targets, configfile=configfile, to_stderr=as_json)
    if as_json:
        answer({"exports": list(map(str, targets))}, list, as_json)
