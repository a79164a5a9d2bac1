"""A replay from start to end: the records, the examples, the steps, and what may be concluded."""

import os
from itertools import pairwise
from pathlib import Path
from unittest import mock

from tiertune.audit.conditions import MEMORY_VARIABLE
from tiertune.audit.lineage import Lineage
from tiertune.audit.reproduction import check_model
from tiertune.audit.results_folder import ResultsFolder, shown
from tiertune.chain.environment import describe_software, software_changes
from tiertune.chain.project import RESULTS
from tiertune.chain.store import Statement
from tiertune.config.objectives import SCORED_BY
from tiertune.errors import UserError
from tiertune.files import Json, read_jsonl
from tiertune.jobs.model_files import ModelFiles
from tiertune.jobs.tokens import Encode
from tiertune.replay.outcomes import Outcome, ReplaySpec
from tiertune.replay.ranks import train_again
from tiertune.replay.recorded import RecordedRun
from tiertune.replay.stretches import Stretch, choose, draw_point
from tiertune.training.launch import import_backend

_CPU = " (CPU)"


def replay(model: Lineage, steps: int, start: int | None, scratch: Path) -> Json:
    """`start` names a point. Without it one is drawn."""
    results = ResultsFolder.around(model.folder) or ResultsFolder(Path.cwd() / RESULTS)
    run = RecordedRun(model, results, check_model(model))
    digests_file = run.digests_file()
    if digests_file and not (build := results.locate(run.train.request.folder)).is_dir():
        raise UserError(f"A replay needs {shown(build)}. Run it in the project that trained the model.")
    if run.findings.faults:
        return _verdict(run, "fault")
    digests = list(read_jsonl(digests_file)) if digests_file else []
    points = run.points(digests[0]["step"]) if digests else []
    if not digests_file or not points:
        return _verdict(run, "no replay points")
    if start is not None and start not in points:
        raise UserError(f"--from-step: there is no point at step {start}. The points are: {_listed(points)}.")

    point = draw_point(points) if start is None else start
    stretches = choose(points, run.published_step, point, steps, wraps=start is None)
    kept = [*filter(None, points), run.metadata["steps"]]
    spec = ReplaySpec(
        train=run.lay_out(scratch),
        stretches=stretches,
        checkpoints={step: run.checkpoint(step) for step in kept if _covers(stretches, step, step)},
        digests=digests_file,
        published=model.folder,
    )
    import_backend(spec.train)
    # It imports transformers, which Unsloth must come before.
    from tiertune.replay.examples import check_examples

    check_examples(run, spec.train, digests)
    if run.findings.faults:
        return _verdict(run, "fault") | {"unlike": _other_software(model.of(Encode.stage))}

    hardware = _other_hardware(run)
    # The memory decides whether NF4 weights are expanded. Another device may not have room for that.
    memory = {} if hardware else {MEMORY_VARIABLE: str(run.metadata["memory_bytes"])}
    with mock.patch.dict(os.environ, memory | dict(os.environ)):
        outcome = train_again(spec)
    _check_other_files(run, outcome)
    unlike = [*hardware, *_other_software(run.train), *outcome.unlike]
    if not run.metadata["hardware"].endswith(_CPU):
        unlike.append("a GPU is not known to repeat its own bytes")
    matches = all(one.same for one in outcome.comparisons)
    verdict = "fault" if run.findings.faults else "match" if matches else "unknown" if unlike else "mismatch"
    return (
        _verdict(run, verdict)
        | {"from_step": point, "drawn": start is None, "unlike": unlike, "taken_as_given": _given(run)}
        | _coverage(points, stretches, run.published_step)
        | {"comparisons": [one.model_dump() for one in outcome.comparisons]}
    )


def _verdict(run: RecordedRun, verdict: str) -> Json:
    faults = run.findings.as_json()["faults"]
    return {"ok": verdict == "match", "verdict": verdict, "model": shown(run.model.folder), "faults": faults}


def _coverage(points: list[int], stretches: list[Stretch], published: int) -> Json:
    replayed = sum(end - start for start, end in stretches)
    between = list(pairwise([*points, published]))
    return {
        "published_step": published,
        "points": points,
        "replayed": [{"first_step": start + 1, "last_step": end} for start, end in stretches],
        "steps_replayed": replayed,
        "share": replayed / published,
        "whole_stretches": sum(_covers(stretches, *ends) for ends in between),
        "longest_stretch": max(end - start for start, end in between),
    }


def _covers(stretches: list[Stretch], start: int, end: int) -> bool:
    return any(one.start <= start and end <= one.end for one in stretches)


def _check_other_files(run: RecordedRun, outcome: Outcome) -> None:
    """A loader may prefer a file that lies beside the weights that were compared."""
    folder, tokenizer = run.model.folder, run.model.of(Encode.stage).subjects
    loaded = ModelFiles(folder, trust_remote_code=False)
    for name, digest in run.model.head.subjects.items():
        if (
            name in loaded
            and name not in outcome.model_files
            and tokenizer.get(f"tokenizer/{name}") != digest
        ):
            run.findings.fault(folder / name, "is neither of the trained model nor of its tokenizer")


def _other_hardware(run: RecordedRun) -> list[str]:
    from torch.backends.cpu import get_cpu_capability

    from tiertune.modeling.device import choose_runtime

    runtime = choose_runtime(run.tier)
    then = {run.metadata["hardware"].removesuffix(_CPU)}
    then |= set() if runtime.on_gpu else {one["hardware"]["cpu"] for one in run.train.stretches}
    changes = [
        f"the device went from {name} to {runtime.device_name}"
        for name in sorted(then - {runtime.device_name})
    ]
    # Virtual machines give several generations of a CPU one name.
    if (used := run.metadata.get("cpu_instructions")) not in (None, here := get_cpu_capability()):
        changes.append(f"the CPU's instructions went from {used} to {here}")
    return changes


def _other_software(build: Statement) -> list[str]:
    here = describe_software(None)
    return list(dict.fromkeys(text for one in build.stretches for text in software_changes(one, here)))


def _given(run: RecordedRun) -> list[str]:
    """What the model rests on, and is held only to its checksums."""
    start, tier = run.metadata.get("started_from"), run.tier
    given = ["the corpus", f"the base model {tier.model}", "the published tokenizer"]
    given += [f"the adapter of {start['name']}"] if start and start["kind"] == "adapter" else []
    return given + (
        [f"the scores of {tier.teacher or 'the reference model'}"] if SCORED_BY[tier.objective] else []
    )


def _listed(points: list[int]) -> str:
    return ", ".join(map(str, points))
