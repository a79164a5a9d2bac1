"""A replay's answer as lines for a person, from what `--json` prints."""

from collections.abc import Iterator, Sequence

from tiertune.files import Json

_COMPARED = {
    "metrics": "loss and gradient norm",
    "weights": "digest of the weights",
    "checkpoint": "kept checkpoint",
    "published": "published model",
}


def replay_lines(report: Json) -> Iterator[str]:
    if report["verdict"] == "no replay points":
        yield (
            f"Not replayed: {report['model']} has no replay points. An earlier version trained it, or it had "
            "`replay_points: 0`, or its weights are those of a run that it continued. `tiertune reproduce` "
            "repeats the whole run."
        )
        return
    if "replayed" in report:
        yield from _findings(report)
    for fault in report["faults"]:
        yield f"FAULT  {fault['path']} {fault['problem']}"
    if not report["ok"]:
        yield from (f"may explain it: {change}" for change in report.get("unlike", ()))
    if report["verdict"] == "fault":
        yield f"FAILED: files behind {report['model']} are missing, or do not agree with each other."
    elif report["verdict"] == "mismatch":
        yield f"FAILED: {_share(report)} were trained again as recorded, and gave other bytes."
    elif report["verdict"] == "unknown":
        yield (
            f"NO MATCH: {_share(report)} gave other bytes. Rounding would do that here, and so would a false "
            "record. Replay with the recorded hardware and software to tell which."
        )
    else:
        yield f"OK: {_share(report)} gave the recorded bytes."
        yield from _meaning(report)


def _findings(report: Json) -> Iterator[str]:
    points, how = report["points"], "drawn at random" if report["drawn"] else "as asked"
    yield f"points: after steps {', '.join(map(str, points))}; starting from {report['from_step']}, {how}"
    yield f"examples: steps {points[0] + 1} to {report['published_step']} hold what the corpus encodes to"
    for stretch in report["replayed"]:
        first, last = stretch["first_step"], stretch["last_step"]
        yield f"steps {first} to {last}:"
        for kind, name in _COMPARED.items():
            found = [
                one for one in report["comparisons"] if one["of"] == kind and first <= one["step"] <= last
            ]
            yield from [f"  {name}: {_outcome(found)}"] if found else []


def _outcome(found: Sequence[Json]) -> str:
    different = [one for one in found if not one["same"]]
    if not different:
        return (
            f"identical at step {found[0]['step']}" if len(found) == 1 else f"identical at {len(found)} steps"
        )
    distances = [one["distance"] for one in different if one["distance"] is not None]
    distance = f", at a relative distance of up to {max(distances):.1e}" if distances else ""
    return f"DIFFERENT at {len(different)} of {len(found)}, from step {different[0]['step']}{distance}"


def _share(report: Json) -> str:
    """Rounded down, so that only the whole run is 100%."""
    replayed, steps = report["steps_replayed"], report["published_step"]
    return f"{replayed:,} of the run's {steps:,} steps ({1000 * replayed // steps / 10:g}%)"


def _meaning(report: Json) -> Iterator[str]:
    points, whole = report["points"], report["whole_stretches"]
    if report["steps_replayed"] == report["published_step"]:
        yield "That is the whole run, so the published weights come from these examples."
    if whole < len(points):
        yield "This proves nothing of the other steps, where other data or weights could have come in."
        yield (
            f"Only a whole stretch ties a point to the next: {whole} of {len(points)} were replayed whole, "
            f"and `--steps {report['longest_stretch']}` covers the one that is drawn."
        )
    if points[0]:
        yield (
            f"There are replay points only from step {points[0]}, where the run went on from a finished one "
            "or from a checkpoint without digests. Nothing is shown of the steps up to there."
        )
    yield f"Taken as given: {'; '.join(report['taken_as_given'])}."
