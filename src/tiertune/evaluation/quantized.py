"""`model.KIND.gguf.json`: a quantized file beside the trained model, on the same rows. It quotes none."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tiertune.config.evaluation import Evaluation
from tiertune.errors import UserError
from tiertune.evaluation.gates import describe_gate
from tiertune.evaluation.outcomes import FORMAT_VERSION, Pair
from tiertune.evaluation.tables import tables
from tiertune.files import Json


def beside_trained(
    file: Json,
    own: Json,
    own_pairs: Sequence[Pair],
    trained: Json,
    trained_pairs: Sequence[Pair],
    settings: Evaluation,
    seed: int,
) -> Json:
    """`own` and `own_pairs` are the tier's report and predictions with the file as the tuned model."""
    before = {pair.id: pair.tuned for pair in trained_pairs}
    pairs = [replace(pair, base=before[pair.id], production=None) for pair in own_pairs]
    changes = tables(pairs, settings, seed, test_sources=trained["tests"])

    def side_by_side(test: str | None) -> Json:
        old, new, change = (whole["tests"][test] if test else whole for whole in (trained, own, changes))
        rows = [pair for pair in pairs if (pair.source if pair.split == "test" else None) == test]
        correct = change["correct"]
        return {
            "rows": {name: new["rows"][name] for name in ("held_out", "scored", "generated", "labelled")},
            "correct": correct
            and {"rows": correct["rows"], "trained": correct["base"], "quantized": correct["tuned"]},
            "changed_answers": sum(map(_has_changed, rows)),
            "trained": old["tuned"],
            "quantized": new["tuned"],
            "differences": {
                name: {key: found[key] for key in ("value", "low", "high", "reading")}
                for name, found in change["differences"].items()
            },
        }

    return {
        "format_version": FORMAT_VERSION,
        **{name: trained[name] for name in ("project", "tier", "model")},
        **file,
        "decision": own["decision"],
        "gates": own["gates"],
        **side_by_side(None),
        "tests": {name: side_by_side(name) for name in trained["tests"]},
        "notes": [*_notes(file, own, settings)],
    }


def _has_changed(pair: Pair) -> bool:
    return (pair.base.answer, pair.base.label) != (pair.tuned.answer, pair.tuned.label)


def _notes(file: Json, own: Json, settings: Evaluation) -> Iterator[str]:
    if fallback := file["fallback"]:
        weights = file["weights_by_type"]
        shares = {name: count / sum(weights.values()) for name, count in weights.items()}
        yield (
            f"{file['kind']} needs widths that divide by {fallback['block']}, so llama.cpp took larger types "
            f"for the matrices that are {' or '.join(map(str, fallback['widths']))} wide. The weights are "
            f"{', '.join(f'{share:.0%} {name}' for name, share in shares.items() if share >= 0.005)}."
        )
    if not own["gates"]:
        yield "No gates are set, so nothing has approved this file."
    yield from (warning for gate in own["gates"] for warning in gate["warnings"])
    if settings.benchmarks:
        yield f"These benchmarks were not run on this file: {', '.join(settings.benchmarks)}."


def summary_lines(target: Path, report: Json) -> Iterator[str]:
    size, before = (f"{report[key] / 1e6:,.1f} MB" for key in ("bytes", "unquantized_bytes"))
    yield f"{target.name}: {size}, from {before}, at {report['bits_per_weight']:.1f} bits a weight"
    for name, part in ({"eval rows": report} | report["tests"]).items():
        if part["quantized"]["loss"] is None:
            yield f"{name}: none was scored"
            continue
        figures = [f"loss {part['quantized']['loss']:.4g} (as trained {part['trained']['loss']:.4g})"]
        if right := part["correct"]:
            figures.insert(
                0, f"{right['quantized']} of {right['rows']} right (as trained {right['trained']})"
            )
            figures.append(f"changed answers: {part['changed_answers']}")
        yield f"{name}: {', '.join(figures)}"
    yield from report["notes"]


def enforce(target: Path, own: Json, trained: Json) -> None:
    def describe(gate: Json, before: Json) -> str:
        value = before["subgroups"].get(gate["subgroup"], before)["value"]
        return f"{describe_gate(gate)}, where the trained model has {value:.6g}"

    failed = [
        describe(gate, before)
        for gate, before in zip(own["gates"], trained["gates"], strict=True)
        if not gate["passed"]
    ]
    if failed:
        kept = " The file that is there is from an earlier run." if target.exists() else ""
        raise UserError(
            f"{target} failed {len(failed)} of {len(own['gates'])} gates and is not published: "
            f"{'; '.join(failed)}.{kept} Use a larger file, train again or change `evaluation.gates`."
        )
