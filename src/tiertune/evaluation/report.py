"""`report.json`: base against tuned on the same rows, with what a reader must know to trust it."""

from collections.abc import Mapping, Sequence

import numpy as np

from tiertune.config.evaluation import Evaluation
from tiertune.evaluation.evidence import INHERITED, Evidence
from tiertune.evaluation.gates import decision, judge
from tiertune.evaluation.intervals import Difference, paired_difference, unpaired_interval
from tiertune.evaluation.metrics import LOSS, MAIN_METRICS, ratio
from tiertune.evaluation.notes import notes
from tiertune.evaluation.outcomes import FORMAT_VERSION, Measurements, Pair
from tiertune.evaluation.tables import tables
from tiertune.evaluation.tables import tabulate as tabulate
from tiertune.files import Json

NO_ROWS = "no held-out rows"


def build_report(
    evidence: Evidence,
    settings: Evaluation,
    *,
    names: Json,
    best_step: int | None,
    seed: int,
    test_sources: Sequence[str] = (),
    started_from: str | None = None,
    unknown_starts: Sequence[str] = (),
) -> Json:
    figures = tables(evidence.pairs, settings, seed, evidence.omitted, test_sources)
    for part, beyond in tabulate(_beyond_the_corpus(evidence.base, evidence.tuned, seed)).items():
        figures[part] |= {name: found for name, found in beyond.items() if name != "loss"}
    if memorisation := _memorisation(evidence.asked["recited"], evidence.groups):
        figures["tuned"]["memorisation"] = memorisation["value"]
        figures["intervals"]["memorisation"] = {end: memorisation[end] for end in ("low", "high")}
    figures["rows"] |= {
        "kept": evidence.asked["kept"],
        "inherited": sum((row.split, row.reason) == ("eval", INHERITED) for row in evidence.omitted),
        "trained_tokens": sum(pair.tuned.trained_tokens for pair in evidence.pairs if pair.split == "eval"),
    }
    main = next((name for name in MAIN_METRICS if name in figures["differences"]), None)
    gates = judge(settings.gates, figures)
    report = {
        "format_version": FORMAT_VERSION,
        **names,
        "started_from": started_from,
        "task": evidence.asked["task"],
        "decision": decision(gates),
        "verdict": figures["differences"][main]["verdict"] if main else NO_ROWS,
        "verdict_metric": main,
        **figures,
        "memorisation": memorisation,
        "in_production": _in_production(evidence, settings),
        "eval_rows_chose_checkpoint": best_step is not None,
        "kernels": {"base": evidence.base.kernels, "tuned": evidence.tuned.kernels},
        "gates": gates,
    }
    return report | {"notes": notes(report, evidence, settings, unknown_starts)}


def _beyond_the_corpus(base: Measurements, tuned: Measurements, seed: int) -> dict[str, Difference]:
    passages = [Pair(name, "", name, base.general[name], after) for name, after in tuned.general.items()]
    differences = {"general_loss": found} if (found := LOSS.compare(passages, seed)) else {}
    for name, scores in tuned.benchmarks.items():
        before, after = (
            np.array([(score, 1.0) for score in side]) for side in (base.benchmarks[name], scores)
        )
        questions = list(map(str, range(len(scores))))
        differences[name] = paired_difference(
            before, after, questions, ratio, higher_is_better=True, seed=seed, is_fraction=True
        )
    return differences


def _memorisation(recited: Mapping[str, Mapping[str, bool]], groups: Mapping[str, str]) -> Json | None:
    """One row of each group counts, since the interval takes its rows to be independent."""
    train, held_out = (
        list({groups[row]: hit for row, hit in recited.get(split, {}).items()}.values())
        for split in ("train", "eval")
    )
    if not train or not held_out:
        return None
    low, high = unpaired_interval(train, held_out)
    return {
        "train": {"rows": len(train), "recited": sum(train)},
        "held_out": {"rows": len(held_out), "recited": sum(held_out)},
        "value": sum(train) / len(train) - sum(held_out) / len(held_out),
        "low": low,
        "high": high,
        "verdict": "memorised" if low > 0 else "no sign",
    }


def _in_production(evidence: Evidence, settings: Evaluation) -> Json | None:
    if not settings.production:
        return None
    known = evidence.production
    absent = [pair.id for pair in evidence.pairs if not pair.production] if known else []
    trained_on = len(known.trained & {*absent}) if known else 0
    return {
        "path": settings.production.as_posix(),
        "model": known and known.model,
        "comparable": known is not None,
        "rows_known": bool(known and known.complete),
        "trained_on": trained_on,
        "dropped": len(absent) - trained_on,
    }
