"""Commands that show a tier's tokens."""

import json
import sys
from dataclasses import asdict
from itertools import islice
from typing import Annotated

import typer

from tiertune.chain.plan import Plan
from tiertune.chain.project import Project
from tiertune.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, TierOption
from tiertune.config import load_config
from tiertune.errors import UserError
from tiertune.jobs.tokens import Encode
from tiertune.terminal import printable
from tiertune.workflow.launch import snakemake

app = typer.Typer()

_FOR_A_READER = 5

LimitOption = Annotated[
    int | None,
    typer.Option(min=0, help=f"How many examples. By default {_FOR_A_READER}, or all with --json."),
]


@app.command("show-tokens")
def show_tokens(
    tier: TierOption = "tier1",
    as_json: JsonOption = False,
    limit: LimitOption = None,
    configfile: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Show what a tier is trained on, and what it only reads."""
    from tiertune.tokens.viewing import Viewer, marked

    config = load_config(configfile)
    job = Encode(Project(config), config.tier_name(tier))
    if (maker := job.base_model.maker) and Plan().reason(maker):
        raise UserError(f"{job.name} has the tokenizer of {job.tier.model}. Build that first.")
    if Plan().reason(job):
        snakemake([job.receipt_path], configfile=configfile, to_stderr=True)

    viewer = Viewer(job.folder)
    if limit is None and not as_json:
        limit = _FOR_A_READER
    for example in islice(viewer.examples, limit):
        segments = viewer.segments(example) if as_json else viewer.readable(example)
        if as_json:
            print(json.dumps({"id": example.id, "segments": list(map(asdict, segments))}))
            continue
        typer.secho(
            f"{example.id}: {len(example.input_ids)} tokens, {example.trained_tokens} trained", bold=True
        )
        if sys.stdout.isatty():
            for part in segments:
                text = printable(part.text)
                typer.secho(text, fg="green" if part.trained else None, dim=not part.trained, nl=False)
            print("\n")
        else:
            print(printable(marked(segments)), end="\n\n")
    if not as_json:
        legend = "green" if sys.stdout.isatty() else "in [[ ]]"
        total = len(viewer.examples)
        print(f"{min(limit or 0, total)} of {total:,} examples. What is trained on is {legend}.")
