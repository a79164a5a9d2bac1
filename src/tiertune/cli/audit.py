"""Commands that question finished builds and look after the store."""

import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tiertune.audit import comparison, erasure, formatting, inventory, pinning, reproduction, verification
from tiertune.audit.lineage import Lineage
from tiertune.chain.project import RESULTS
from tiertune.cli.answers import ModelArgument, answer, built_results, whole_records
from tiertune.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption
from tiertune.config import load_config
from tiertune.files import Json
from tiertune.workflow.launch import snakemake

app = typer.Typer()


@app.command()
def verify(
    path: Annotated[Path, typer.Argument(help="results/, something in it, or a copy of either.")] = RESULTS,
    public_key: Annotated[Path | None, typer.Option(help="Require signatures by this key (PEM).")] = None,
    as_json: JsonOption = False,
) -> None:
    """Rehash everything behind PATH, back to the raw files. Exits 1 with the files at fault."""
    check = erasure.verify_receipt if path.name.endswith(erasure.RECEIPT) else verification.verify
    answer(check(path, public_key).as_json(), formatting.verification, as_json)


@app.command()
def reproduce(
    path: ModelArgument,
    scratch: Annotated[
        Path | None, typer.Option(help="Build in this new folder and keep it, not in a temporary one.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Build a model again from its records, elsewhere, and compare. Exits 1 if any file differs."""

    def workflow(target: Path, folder: Path, overrides: Json) -> None:
        snakemake([target], folder=folder, overrides=overrides, to_stderr=True)

    with whole_records(), tempfile.TemporaryDirectory(prefix="tiertune-reproduce-") as temporary:
        report = reproduction.reproduce(Lineage.find(path), scratch or Path(temporary), workflow)
    answer(report, formatting.reproduction, as_json)


@app.command()
def diff(a: ModelArgument, b: ModelArgument, as_json: JsonOption = False) -> None:
    """Name what differs between two models: rows, config, base model, code and versions."""
    with whole_records():
        answer(comparison.compare(Lineage.find(a), Lineage.find(b)), formatting.comparison, as_json)


@app.command()
def store(
    free: Annotated[bool, typer.Option("--free", help="Delete the builds that nothing rests on.")] = False,
    free_unfinished: Annotated[
        bool, typer.Option("--free-unfinished", help="Delete unfinished work, with its checkpoints.")
    ] = False,
    configfile: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """List the builds in results/store, and free their space if asked to."""
    config, results = load_config(configfile), built_results()
    asked: dict[inventory.State, bool] = {"unused": free, "unfinished": free_unfinished}
    states = [state for state in asked if asked[state]]
    with whole_records():
        freed = inventory.free(results, config, states) if states else []
        builds = inventory.list_builds(results, config)
    report = {"builds": list(map(asdict, builds)), "freed": list(map(asdict, freed))}
    answer(report, formatting.inventory, as_json)


@app.command()
def update_pins(
    repositories: Annotated[list[str] | None, typer.Argument(help="Hub ids. Leave out for all.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Move the pins in tiertune.lock to the Hub's newest commits. The next run builds from those."""
    answer({"pins": pinning.update_pins(repositories or [])}, formatting.pins, as_json)
