"""Run a tier's base and tuned models on its held-out rows. Metrics come later, and need no model."""

import shutil
from functools import partial

from tiertune.chain.runner import Work, run
from tiertune.errors import exit_on_user_error
from tiertune.evaluation.outcomes import FORMAT_VERSION
from tiertune.examples import Encoding, Examples
from tiertune.files import write_json
from tiertune.jobs.data import Curate
from tiertune.jobs.evaluation import FetchBenchmarks, Predict
from tiertune.modeling.device import Runtime, choose_runtime


def predict(job: Predict, runtime: Runtime, work: Work) -> None:
    from tiertune.evaluation.evaluator import Evaluator
    from tiertune.evaluation.model_pair import ModelPair
    from tiertune.evaluation.questions import choose_questions, general_passages
    from tiertune.modeling.prompts import Prompts

    settings, seed, encoded = job.evaluation, job.project.config.seed, job.encode.folder
    encoding, held_out = Encoding.read(encoded / "encoding.json"), Examples(encoded / "eval")
    prompts, corpus = Prompts.load(encoded / "tokenizer", job.tier), Curate(job.project).folder
    questions = choose_questions(corpus / "eval.jsonl", held_out, prompts, encoding, settings, seed)
    general_text, writes = job.baseline.general_text, encoding.task != "classification"
    general = general_passages(general_text, prompts) if general_text and encoding.task == "chat" else []
    benchmarks = FetchBenchmarks(job.project).folder if settings.benchmarks and writes else None

    evaluator = Evaluator(questions, general, benchmarks, settings, prompts, encoding, runtime)
    base, trained = job.base_model.model_folder, job.train.folder / "model"
    models = ModelPair(base, trained, job.tier, runtime, encoding, job.start_adapter)

    def measure_base(baseline: Work) -> None:
        with models.base() as load:
            evaluator.measure("base", load).write(baseline.out / "base.json")

    run(job.baseline, measure_base, found=work.request.found)
    shutil.copyfile(job.baseline.folder / "base.json", work.out / "base.json")
    evaluator.measure("tuned", models.tuned).write(work.out / "tuned.json")

    recited = {}
    if settings.memorisation and questions:
        seen = (job.train.folder / "trained_ids.txt").read_text(encoding="utf-8").split()
        recited["train"] = evaluator.recitations(models.tuned, Examples(encoded / "train"), seen, seed)
        recited["eval"] = evaluator.recitations(models.tuned, held_out, set(held_out.ids), seed)
    asked = {
        "format_version": FORMAT_VERSION,
        "task": encoding.task,
        "kept": len(set(held_out.ids)),
        "references": {question.id: question.reference for question in questions},
        "recited": recited,
    }
    write_json(work.out / "asked.json", asked)


if __name__ == "__main__":
    with exit_on_user_error():
        job = Predict.from_command_line()
        runtime = choose_runtime(job.tier)
        weights = runtime.precision if job.tier.has_adapter else "fp32"
        run(job, partial(predict, job, runtime), found={"precision": runtime.precision, "weights": weights})
