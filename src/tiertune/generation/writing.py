"""The files of a build, in the order of the cells, so that the order of the replies leaves no trace."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import orjson

from tiertune.data.content import serialised
from tiertune.files import Json, sha256_json, write_json
from tiertune.generation.filling import Filled
from tiertune.generation.progress import commonest, count_reason
from tiertune.jobs.generation import GENERATED, REPLIES, SHOWN, SUMMARY, Generate, GenerationSummary
from tiertune.jobs.journal import Journal


def tie_to_replies(row: Json, journal: Journal) -> None:
    """So that `forget` finds a row's replies by its id when no build has it any more."""
    if (link := _link(row))["id"] not in journal:
        journal.add(link)


def _link(row: Json) -> Json:
    link = {"row": row["id"], "from": row["replies"]}
    return {"id": sha256_json(link)[:16]} | link


def write_build(
    job: Generate, cells: Iterable[Filled], journal: Journal, warnings: list[str], out: Path
) -> GenerationSummary:
    generation = job.generation
    counts, refusals, names, shown = Counter[str](), Counter[str](), set[str](), set[str]()
    coverage = {name: dict.fromkeys(map(str, values), 0) for name, values in generation.matrix.items()}
    with (out / GENERATED).open("wb") as rows, (out / REPLIES).open("wb") as replies:
        for cell in cells:
            kept = cell.rows[: generation.rows - counts["rows"]] if generation.rows else cell.rows
            counts.update(rows=len(kept), surplus=len(cell.rows) - len(kept), given_up=not cell.rows)
            shown.update(cell.examples if kept else ())
            for reason in cell.refusals:
                count_reason(refusals, reason)
            for row in kept:
                rows.write(serialised(row) + b"\n")
                for name, values in coverage.items():
                    values[str(row["cell"][name])] += 1
            stored = (*filter(journal.__contains__, cell.exchanges), *(_link(row)["id"] for row in kept))
            for line in map(journal.line, stored):
                replies.write(line)
                if reply := orjson.loads(line).get("reply"):
                    counts.update(
                        {name: reply[name] for name in ("prompt_tokens", "completion_tokens")}, requests=1
                    )
                    names.update(filter(None, [reply["model"]]))
    (out / SHOWN).write_text("".join(f"{row_id}\n" for row_id in sorted(shown)), encoding="utf-8")

    if counts["given_up"]:
        what = "prompts gave no row" if generation.variables_path else "cells were given up for others"
        warnings = [*warnings, f"{counts['given_up']} {what}. The commonest refusals: {commonest(refusals)}."]
    if counts["rows"] < (generation.rows or 0):
        warnings = [*warnings, f"its prompts gave {counts['rows']} of the {generation.rows} rows asked for."]
    judge = generation.judge and (generation.judge.teacher or generation.teacher)
    summary = GenerationSummary(
        teacher=generation.teacher.model,
        served=bool(generation.teacher.url),
        answered_as=sorted(names),
        judge=judge.model if judge else None,
        check=generation.check,
        examples_from=generation.examples.source if generation.examples else None,
        rows=counts["rows"],
        replies=counts["rows"] + counts["surplus"] + refusals.total(),
        requests=counts["requests"],
        prompt_tokens=counts["prompt_tokens"],
        completion_tokens=counts["completion_tokens"],
        surplus=counts["surplus"],
        refusals=dict(refusals.most_common()),
        cells_given_up=counts["given_up"],
        coverage=coverage,
        warnings=warnings,
    )
    write_json(out / SUMMARY, asdict(summary))
    return summary
