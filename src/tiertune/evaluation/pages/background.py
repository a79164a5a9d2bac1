"""How a model came about, from the records of the builds before its report. Nothing here reads the clock."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from math import ceil
from pathlib import Path

from tiertune.config import Tier
from tiertune.evaluation.charts import Chart, Point, Tick, chart
from tiertune.files import Json, read_json, read_jsonl

_MOST_EPOCH_MARKS = 6
_ALWAYS_SHOWN = (
    *("task", "objective", "method", "precision", "max_seq_length"),
    *("num_epochs", "learning_rate", "batch_size", "gradient_accumulation"),
)
_ANSWERING = ("max_new_tokens", "num_beams")


@dataclass(frozen=True)
class Curve:
    chart: Chart
    caption: str


@dataclass(frozen=True)
class Settings:
    """`main` has the usual few, and any other that is not at its default."""

    main: dict[str, str]
    others: dict[str, str]


@dataclass(frozen=True)
class Background:
    """The builds, and every stage's statement by label."""

    corpus: Path
    encoded: Path
    trained: Path
    statements: Mapping[str, Path]

    @cached_property
    def _records(self) -> dict[str, Json]:
        return {label: read_json(path) for label, path in self.statements.items()}

    def _parameters(self, label: str) -> Json:
        return dict(self._records[label]["predicate"]["buildDefinition"]["externalParameters"])

    def setting(self, label: str, name: str) -> object:
        return self._parameters(label)["settings"].get(name) if label in self._records else None

    def finished(self, label: str) -> datetime | None:
        if label not in self._records:
            return None
        return datetime.fromisoformat(
            self._records[label]["predicate"]["runDetails"]["metadata"]["finishedOn"]
        )

    def keys(self) -> dict[str, str]:
        return {label: self._parameters(label)["key"] for label in self._records}

    def summary(self) -> Json:
        return dict(read_json(self.corpus / "summary.json"))

    def rows_encoded(self) -> int:
        return int(read_json(self.encoded / "statistics.json")["train"]["rows"])

    def rows_trained_on(self) -> int:
        return len((self.trained / "trained_ids.txt").read_bytes().split())

    def settings(self, tier: str) -> Settings:
        """As training resolved them, with the seed and those that shaped the answers."""
        if f"train.{tier}" not in self._records:
            return Settings({}, {})
        used = read_json(self.trained / "run.json")["settings"]
        defaults = Tier(model=used["model"]).model_dump(mode="json")
        main = {name: used[name] for name in _ALWAYS_SHOWN if name in used}
        main |= {name: value for name, value in used.items() if value != defaults.get(name)}
        main["seed"] = self.setting(f"train.{tier}", "seed")
        if used["task"] != "classification":
            main |= {name: self.setting(f"predict.{tier}", name) for name in _ANSWERING}
        return Settings(_spelt(main), _spelt({name: used[name] for name in used if name not in main}))

    def curves(self) -> Iterator[Curve]:
        metrics = list(read_jsonl(self.trained / "metrics.jsonl"))
        marks = _epoch_marks(metrics)

        def by_step(key: str) -> list[Point]:
            return [(row["step"], row[key]) for row in metrics if row.get(key) is not None]

        timings = read_jsonl(self.trained / "timings.jsonl")
        speed = [(row["step"], row["tokens"] / row["seconds"]) for row in timings if row["seconds"]]
        held_out = by_step("eval_loss")
        dots = " Dots are the held-out rows." if held_out else ""
        curves = (
            Curve(chart("Loss", by_step("loss"), held_out, marks=marks, y="log"), f"On a log scale.{dots}"),
            Curve(chart("Learning rate", by_step("learning_rate"), marks=marks), "The size of each update."),
            Curve(chart("Tokens a second", speed, marks=marks), "The speed of training."),
        )
        return (curve for curve in curves if curve.chart.line)

    def files(self) -> Iterator[tuple[str, str, str]]:
        """What each key file is, its name and its digest, from the raw data to the trained weights."""
        for label, statement in self._records.items():
            stage, _, name = label.partition(".")
            read = statement["predicate"]["buildDefinition"]["resolvedDependencies"]
            shown: dict[str, list[tuple[str, list[Json], tuple[str, ...]]]] = {
                "ingest": [(f"Source {name}", read, ("",))],
                "curate": [("Corpus", statement["subject"], ("train.jsonl", "eval.jsonl", "test.jsonl"))],
                "train": [
                    ("Base model", read, (".safetensors", "model.bin")),
                    ("Tuned model", statement["subject"], (".safetensors",)),
                ],
            }
            for kind, files, endings in shown.get(stage, ()):
                for file in files:
                    if file["name"].endswith(endings):
                        yield kind, Path(file.get("uri") or file["name"]).name, file["digest"]["sha256"]


def _spelt(settings: Json) -> dict[str, str]:
    return {name: spelt(value) for name, value in settings.items()}


def spelt(setting: object) -> str:
    return setting if isinstance(setting, str) else json.dumps(setting, ensure_ascii=False)


def _epoch_marks(metrics: Sequence[Json]) -> list[Tick]:
    """The step that ends each epoch, or each few in a long run."""
    ends = {int(row["epoch"]): row["step"] for row in metrics if row.get("epoch", 0.5) % 1 == 0}
    ends.pop(0, None)
    stride = ceil(len(ends) / _MOST_EPOCH_MARKS)
    word = "epoch " if len(ends) <= _MOST_EPOCH_MARKS / 2 else ""
    return [(step, f"{word}{epoch}") for epoch, step in ends.items() if epoch % stride == 0]
