"""`make gpu-check`: takes a random model through the real workflow, and says whether to trust the GPU."""

import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path

import torch

from tiertune.chain.environment import describe_environment
from tiertune.chain.project import RESULTS, STORE, Project
from tiertune.config import load_config
from tiertune.errors import UserError, exit_on_user_error
from tiertune.files import Json, read_json, write_json
from tiertune.findings import Finding
from tiertune.hardware import checks, rocm, synthetic_project
from tiertune.hardware.checks import Run
from tiertune.job_logs import JobLog
from tiertune.jobs.export import REPORT as AGREEMENT
from tiertune.jobs.training import Train
from tiertune.logs import start_logging
from tiertune.modeling.cards import unusable_card
from tiertune.offline import go_offline
from tiertune.workflow import launch
from tiertune.workflow.image import surrounding_digest

log = logging.getLogger("tiertune.hardware")

REPORT = Path("gpu-check.md")
_TIER = RESULTS / "tier1"


def check(scratch: Path, speeds: list[str]) -> Iterator[Finding]:
    """Each finding as it is made, so that a failed run leaves what was learnt before it."""
    cards = torch.cuda.device_count()
    if not cards and (obstacle := unusable_card()):
        raise UserError(obstacle)
    device, shape = ("cuda", synthetic_project.NINE_B) if cards else ("cpu", synthetic_project.TINY)
    yield Finding(
        True, f"The model is multimodal, with {shape.name}, on {device}, for {synthetic_project.STEPS} steps."
    )
    yield from rocm.findings()
    synthetic_project.write_model(scratch / "model", shape, device)
    torch.cuda.empty_cache()
    project, second, resumed = (scratch / name for name in ("first", "second", "resumed"))
    synthetic_project.write_project(project, scratch / "model", shape)
    launch.snakemake([_TIER / "dropped.jsonl"], folder=project)
    for copy in (second, resumed):
        shutil.copytree(project, copy)

    first = _train(project)
    yield from checks.inspect_run(first, on_gpu=cards > 0)
    steps = ([step[name] for step in first.timings] for name in ("seconds", "tokens"))
    name = f"tiertune, {first.facts['backend']} backend, {first.facts['precision']}"
    speeds.append(checks.speed(name, next(steps), next(steps), first.facts["peak_memory_bytes"]))

    plain = _train(project, "plain_step")
    yield checks.compare_gradients("A packed step", _train(project, "packed_step"), plain)
    if cards > 1:
        yield checks.compare_gradients("A step on two cards", _train(project, "two_rank_step"), plain)
    yield checks.compare_bytes("A second run", first, _train(second))
    _interrupt(resumed)
    yield checks.compare_resumed(first, _train(resumed))

    launch.snakemake([_TIER / "eval/report.html"], folder=project)
    yield from checks.inspect_report(read_json(project / _TIER / "eval/report.json"))
    launch.snakemake([_TIER / "merged"], folder=project)
    yield checks.inspect_merge(read_json(project / _TIER / "merged" / AGREEMENT))
    speeds.append(_time_peer(project))


def render(report: list[Finding], speeds: list[str], environment: Json) -> str:
    hardware = environment["hardware"]
    lines = [
        "## tiertune gpu-check\n",
        f"- GPU: {', '.join(hardware['gpus']) or 'none'}",
        f"- CPU: {hardware['cpu']}, {hardware['cores']} cores",
        f"- Image: {environment['image_digest'] or 'no container'}",
        f"- tiertune {environment['tiertune']}, code {environment['code_digest'][:12]}",
        f"- {', '.join(f'{name} {version}' for name, version in environment['packages'].items())}\n",
        "| Result | Check |\n|---|---|",
        *(f"| {'ok' if ok else 'FAILED'} | {message} |" for ok, message in report),
        *(
            ["\n| Trainer | Median step | Tokens/s | Peak memory |\n|---|--:|--:|--:|", *speeds]
            if speeds
            else []
        ),
    ]
    return "\n".join(lines) + "\n"


def _train(folder: Path, tier: str = "tier1") -> Run:
    launch.snakemake([RESULTS / tier / "final"], folder=folder)
    with chdir(folder):
        return Run.of(_job(tier).folder)


def _job(tier: str) -> Train:
    return Train(Project(load_config(Path("config.yaml"))), tier)


def _time_peer(project: Path) -> str:
    """On the same tokens, with the same adapter. That a peer fails says nothing against the card."""
    peer, name = ("unsloth", "Unsloth + TRL") if find_spec("unsloth") else ("trl", "TRL (no Unsloth here)")
    name += ", OncoAgent's settings"
    with chdir(project):
        job = _job("tier1")
        order = job.tier.model_dump(
            include={"model", "lora_r", "lora_alpha", "learning_rate", "max_seq_length"}
        )
        order |= {"peer": peer, "tuned": False, "nf4": True, "tokens": str(job.encode.folder)}
        order |= {
            "steps": synthetic_project.STEPS,
            "batch": job.tier.batch_size,
            "per_step": job.tier.examples_per_step,
        }
        order["targets"] = read_json(_TIER / "final/adapter_config.json")["target_modules"]
        write_json(Path("order.json"), order)
        if subprocess.call([sys.executable, "-P", "-m", "tiertune.hardware.peer", "order.json", "peer.json"]):
            return f"| {name} | did not run | | |"
        timed = read_json(Path("peer.json"))
    return checks.speed(name, timed["step_seconds"], timed["step_tokens"], timed["peak_memory_bytes"])


def _interrupt(folder: Path) -> None:
    """Stops a run at its first checkpoint, as the loss of a spot instance would."""
    with subprocess.Popen(
        launch.command([_TIER / "final"], folder=folder), cwd=folder, process_group=0
    ) as process:
        try:
            while process.poll() is None and not any((folder / STORE).glob("train/*/checkpoints/step-*")):
                time.sleep(0.02)
        finally:
            if process.poll() is None:
                log.info("Stopping this run on purpose. The errors that follow are expected.")
                os.killpg(process.pid, signal.SIGTERM)


def _last_error(scratch: Path) -> str:
    """A job's own message. The workflow says only that one failed."""
    logs = sorted(scratch.glob("first/results/logs/*.log"), key=lambda path: path.stat().st_mtime)
    entries = JobLog(logs[-1]).read() if logs else []
    errors = [entry.text for entry in entries if entry.level >= logging.ERROR]
    return " ".join(errors[-1].split()) if errors else ""


def main() -> None:
    start_logging()
    go_offline()
    report: list[Finding] = []
    speeds: list[str] = []
    with tempfile.TemporaryDirectory(prefix=".gpu-check-", dir=Path.cwd()) as scratch:
        try:
            report.extend(check(Path(scratch), speeds))
        except UserError as error:
            report.append(Finding(False, _last_error(Path(scratch)) or str(error)))
    text = render(report, speeds, describe_environment(surrounding_digest()))
    REPORT.write_text(text, encoding="utf-8")
    print(f"\n{text}\nThis report is in {REPORT.absolute()}.")
    sys.exit(0 if all(finding.ok for finding in report) else 1)


if __name__ == "__main__":
    with exit_on_user_error():
        main()
