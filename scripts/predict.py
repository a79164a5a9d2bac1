"""Run a tier's base and tuned models on its held-out rows. Metrics come later, and need no model."""

import gc
import shutil
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from tiertune.chain.runner import Work, run
from tiertune.errors import exit_on_user_error
from tiertune.evaluation.outcomes import FORMAT_VERSION, Measurements
from tiertune.examples import Encoding, Examples
from tiertune.files import remove, write_json
from tiertune.jobs.data import Curate
from tiertune.jobs.evaluation import FetchBenchmarks, Predict
from tiertune.modeling.device import Runtime, choose_runtime
from tiertune.records import IMAGES, Label, read_records


def predict(job: Predict, runtime: Runtime, work: Work) -> None:
    from tiertune.evaluation.evaluator import Evaluator
    from tiertune.evaluation.model_pair import ModelPair
    from tiertune.evaluation.questions import general_passages, held_out_questions
    from tiertune.modeling.prompts import Prompts
    from tiertune.modeling.vision import confirm_images
    from tiertune.tokens.encoder import Encoder
    from tiertune.tokens.held_out import encode_held_out

    settings, seed, encoded = job.evaluation, job.project.config.seed, job.encode.folder
    encoding, evals = Encoding.read(encoded / "encoding.json"), Examples(encoded / "eval")
    corpus = Curate(job.project).folder
    prompts = Prompts.load(encoded / "tokenizer", job.tier, corpus / IMAGES)
    base, trained = job.base_model.model_folder, job.train.folder / "model"
    encoder = Encoder(prompts, encoding.classes)
    tests = encode_held_out(read_records(corpus / "test.jsonl"), encoder, base, work.out / "test")
    questions = held_out_questions(corpus, evals, tests.examples, prompts, encoding, settings, seed)
    references = {question.id: question.reference for question in questions}
    general_text, writes = job.baseline.general_text, encoding.task != "classification"
    general = general_passages(general_text, prompts) if general_text and encoding.task == "chat" else []
    benchmarks = FetchBenchmarks(job.project).folder if settings.benchmarks and writes else None

    if job.production:
        measure_production(job, references, work).write(work.out / "production.json")
        gc.collect()

    evaluator = Evaluator(questions, general, benchmarks, settings, prompts, encoding, runtime)
    models = ModelPair(base, trained, job.tier, runtime, encoding, job.start_adapter)

    def measure_base(baseline: Work) -> None:
        with models.base() as load:
            evaluator.measure("base", load).write(baseline.out / "base.json")

    run(job.baseline, measure_base, found=work.request.found)
    shutil.copyfile(job.baseline.folder / "base.json", work.out / "base.json")
    if (evals.images or tests.examples.images) and not Examples(encoded / "train").images:
        # Training had no image to check the model with.
        confirm_images(models.tuned(), runtime, base, job.tier, [evals, tests.examples])
    evaluator.measure("tuned", models.tuned).write(work.out / "tuned.json")

    recited = {}
    if settings.memorisation and len(evals):
        seen = (job.train.folder / "trained_ids.txt").read_text(encoding="utf-8").split()
        recited["train"] = evaluator.recitations(models.tuned, Examples(encoded / "train"), seen, seed)
        recited["eval"] = evaluator.recitations(models.tuned, evals, set(evals.ids), seed)
    asked = {
        "format_version": FORMAT_VERSION,
        "task": encoding.task,
        "kept": len(set(evals.ids)),
        "dropped": tests.dropped,
        "cut": tests.cut,
        "references": references,
        "recited": recited,
    }
    write_json(work.out / "asked.json", asked)


def measure_production(job: Predict, references: Mapping[str, Label | None], work: Work) -> Measurements:
    """On the rows of `references`, with that model's own tokenizer, template, limits and classes."""
    from tiertune.evaluation.evaluator import Evaluator
    from tiertune.evaluation.model_pair import ModelPair
    from tiertune.evaluation.questions import held_out_questions
    from tiertune.modeling.prompts import Prompts
    from tiertune.tokens.base_model import describe_encoding
    from tiertune.tokens.encoder import Encoder
    from tiertune.tokens.held_out import encode_held_out

    assert job.production
    final, tier = job.production.folder, job.production.tier_beside(job.tier)
    base, corpus, scratch = job.production_base or final, Curate(job.project).folder, work.scratch / "rival"
    prompts, runtime = Prompts.load(final, tier, corpus / IMAGES), choose_runtime(tier)
    classes, vocabulary_size = job.production.outputs(job.project.digests)
    encoding = replace(describe_encoding(base, prompts, classes), vocabulary_size=vocabulary_size)

    def examples(split: str) -> Examples:
        rows = (row for row in read_records(corpus / f"{split}.jsonl") if row.id in references)
        return encode_held_out(rows, Encoder(prompts, classes), base, scratch / split).examples

    remove(scratch)
    settings, seed = job.evaluation, job.project.config.seed
    asked = held_out_questions(corpus, examples("eval"), examples("test"), prompts, encoding, settings, seed)
    evaluator = Evaluator(asked, [], None, settings, prompts, encoding, runtime)
    found = evaluator.measure("production", ModelPair(base, final, tier, runtime, encoding).tuned)
    for question in asked if classes else ():
        # It may spell a right class otherwise than this tier does, as `1.0` for `1`.
        if (outcome := found.held_out[question.id]).label == question.reference:
            found.held_out[question.id] = replace(outcome, label=references[question.id])
    return found


if __name__ == "__main__":
    with exit_on_user_error():
        job = Predict.from_command_line()
        runtime = choose_runtime(job.tier)
        weights = runtime.precision if job.tier.has_adapter else "fp32"
        run(job, partial(predict, job, runtime), found={"precision": runtime.precision, "weights": weights})
