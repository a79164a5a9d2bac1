"""A quantized GGUF and its scores -> results/TIER/model.KIND.gguf, if they pass the tier's gates."""

import logging
from functools import partial
from pathlib import Path

from tiertune.audit.ancestry import Ancestry
from tiertune.audit.lineage import Lineage
from tiertune.audit.results_folder import ResultsFolder
from tiertune.chain.project import RESULTS
from tiertune.chain.runner import Work, run
from tiertune.errors import exit_on_user_error
from tiertune.evaluation.evidence import Evidence, Production
from tiertune.evaluation.outcomes import read_pairs
from tiertune.evaluation.quantized import beside_trained, enforce, summary_lines
from tiertune.evaluation.report import build_report
from tiertune.files import link_or_copy, read_json, remove, write_json
from tiertune.jobs.data import Curate
from tiertune.jobs.export import REPORT
from tiertune.jobs.quantized import MODEL_FILE, GateQuantized
from tiertune.logs import NOTICE

log = logging.getLogger("tiertune.gate_quantized")


def with_the_file_as_tuned(job: GateQuantized, folder: Path) -> Path:
    """The predict build, with what the file gave in the place of what the trained model did."""
    remove(folder)
    paths = [*job.predict.folder.glob("*.json"), *job.quantize.folder.glob("*.json")]
    for name, path in {path.name: path for path in paths}.items():
        link_or_copy(path, folder / name)
    return folder


def gate_quantized(job: GateQuantized, work: Work) -> None:
    settings, seed, evaluated = job.evaluation, job.project.config.seed, job.evaluate.folder
    trained, trained_pairs = read_json(evaluated / "report.json"), read_pairs(evaluated / "predictions.jsonl")
    results = ResultsFolder(RESULTS.absolute())
    ancestry = Ancestry.of(Lineage.stored(job.publish_of(job.tier_name).folder, results), results)
    production = None
    if (rival := trained["in_production"]) and rival["comparable"]:
        not_compared = {pair.id for pair in trained_pairs if not pair.production}
        production = Production(rival["model"], not_compared, rival["rows_known"])
    evidence = Evidence(
        with_the_file_as_tuned(job, work.scratch / "predicted"),
        Curate(job.project).folder,
        settings,
        job.tier.dpo_beta,
        {row for _, rows in ancestry.rows for row in rows},
        job.tier.reads,
        production,
    )
    own = build_report(evidence, settings, names={}, best_step=None, seed=seed, test_sources=trained["tests"])

    file = read_json(job.quantize.folder / "file.json")
    report = beside_trained(file, own, evidence.pairs, trained, trained_pairs, settings, seed)
    log.log(NOTICE, "%s", "\n  ".join(summary_lines(job.target, report)))
    enforce(job.target, own, trained)
    link_or_copy(job.quantize.folder / MODEL_FILE, work.out / MODEL_FILE)
    write_json(work.out / REPORT, report)


if __name__ == "__main__":
    with exit_on_user_error():
        job = GateQuantized.from_command_line()
        job.require_current_needs()
        run(job, partial(gate_quantized, job))
