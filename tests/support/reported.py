"""A report and its pages from answers that a test dictates, without a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tiertune.config.evaluation import Evaluation
from tiertune.evaluation.evidence import Evidence, Production
from tiertune.evaluation.outcomes import Measurements, Outcome
from tiertune.evaluation.pages import Background, summary_lines, tier_page, tiers_page
from tiertune.evaluation.report import build_report
from tiertune.evaluation.tiers import compare_tiers
from tiertune.files import write_json, write_jsonl


@dataclass(frozen=True)
class Answered:
    reference: str
    base: str
    tuned: str
    source: str = "cases"
    split: str = "eval"
    subgroups: dict[str, str] = field(default_factory=dict)
    prompt: str = "What is the stage?"


def write_background(folder: Path, source: str = "cases") -> Background:
    """Two epochs of two steps, in which the loss falls tenfold at each step."""
    counts = {"read": 30, "train": 4, "eval": 25, "rejected": 1}
    write_json(folder / "summary.json", counts | {"sources": {source: counts | {"licence": source}}})
    write_json(folder / "statistics.json", {"train": {"rows": 4}})
    (folder / "trained_ids.txt").write_text("a\nb\n")
    steps = [
        {"step": at, "epoch": at / 2, "loss": 10.0 ** (2 - at), "learning_rate": 0.0} for at in (1, 2, 3, 4)
    ]
    write_jsonl(folder / "metrics.jsonl", steps)
    write_jsonl(folder / "timings.jsonl", [{"step": 1, "seconds": 0.5, "tokens": 40}])
    return Background(folder, folder, folder, {})


class Reported:
    """With `production`, that model answers as the base does."""

    def __init__(self, folder: Path, rows: Sequence[Answered], **evaluation: object) -> None:
        settings = Evaluation(**evaluation)
        write_answers(folder, {f"row{at:04}": row for at, row in enumerate(rows)})
        production = Production("model", set(), True) if settings.production else None
        evidence = Evidence(folder, folder, settings, 0.1, production=production)
        names = {"project": "project", "tier": "tier1", "model": "model"}
        self.report = build_report(evidence, settings, names=names, best_step=None, seed=0)
        self.terminal = "\n".join(summary_lines(self.report))
        self.page = tier_page(self.report, evidence.pairs, write_background(folder))
        comparison = compare_tiers({"tier1": evidence.pairs}, seed=0)
        self.all_tiers = tiers_page("project", {"tier1": self.report}, comparison)


def write_answers(folder: Path, rows: dict[str, Answered]) -> None:
    for name, side in (("base", "base"), ("production", "base"), ("tuned", "tuned")):
        answers = {key: getattr(row, side) for key, row in rows.items()}
        outcomes = {key: Outcome(9.0, 10, 5, text, True, confidence=0.9) for key, text in answers.items()}
        Measurements(outcomes, {}, {}).write(folder / f"{name}.json")
    asked = {"task": "chat", "dropped": {}, "cut": {}, "recited": {}}
    asked["kept"] = sum(row.split == "eval" for row in rows.values())
    write_json(
        folder / "asked.json", asked | {"references": {key: row.reference for key, row in rows.items()}}
    )
    for split in ("eval", "test"):
        records = (
            {"id": key, "source": row.source, "messages": [{"role": "user", "content": row.prompt}]}
            for key, row in rows.items()
            if row.split == split
        )
        write_jsonl(folder / f"{split}.jsonl", records)
    origins = (
        {"id": key, "group": key, "source": row.source, "split": row.split, "file": "cases.csv", "line": 1}
        for key, row in rows.items()
    )
    write_jsonl(folder / "origins.jsonl", origins)
    write_jsonl(
        folder / "subgroups.jsonl", ({"id": key, "values": row.subgroups} for key, row in rows.items())
    )
