"""A tier's GGUF -> a quantized one, and what that file gives for the held-out rows in llama.cpp."""

import logging
from functools import partial

from tiertune.chain.environment import usable_cores
from tiertune.chain.runner import Work, run
from tiertune.errors import UserError, exit_on_user_error
from tiertune.examples import Encoding, Examples
from tiertune.files import read_json, write_json
from tiertune.jobs.data import Curate
from tiertune.jobs.llama_cpp import LlamaCpp
from tiertune.jobs.quantized import MODEL_FILE, Quantize

log = logging.getLogger("tiertune.quantize")


def refuse_images(job: Quantize) -> None:
    folders = (job.encode.folder / "train", job.encode.folder / "eval", job.predict.folder / "test")
    if any(Examples(folder).images for folder in folders):
        raise UserError(
            f"{job.target} cannot carry the vision tower, so it could not be scored on this tier's images. "
            "Serve merged/ instead."
        )


def quantize(job: Quantize, programs: LlamaCpp, work: Work) -> None:
    from tiertune.evaluation.questions import general_passages, held_out_questions
    from tiertune.evaluation.stepwise import Stepwise, context_needed, last_examples
    from tiertune.export.llama_cpp import describe_file, serve, write_quantized
    from tiertune.modeling.prompts import Prompts

    refuse_images(job)
    source, model = job.convert.folder / MODEL_FILE, work.out / MODEL_FILE
    threads = job.tier.threads or usable_cores()
    write_quantized(programs, source, model, job.kind, threads)
    write_json(work.out / "file.json", describe_file(model, source, job.kind) | work.request.found)

    settings, encoded, predicted = job.evaluation, job.encode.folder, job.predict.folder
    encoding, seed = Encoding.read(encoded / "encoding.json"), job.project.config.seed
    prompts, corpus = Prompts.load(encoded / "tokenizer", job.tier), Curate(job.project).folder
    evals, tests = Examples(encoded / "eval"), Examples(predicted / "test")
    questions = held_out_questions(corpus, evals, tests, prompts, encoding, settings, seed)
    general_text = job.predict.baseline.general_text
    general = general_passages(general_text, prompts) if general_text else []
    asked = read_json(predicted / "asked.json")
    to_recite = {
        split: last_examples(Examples(encoded / split), ids, prompts)
        for split, ids in asked["recited"].items()
    }
    others = [*general, *(example for examples in to_recite.values() for example in examples)]

    log.info("Evaluating %s in llama.cpp on %d held-out rows", job.target.name, len(questions))
    context = context_needed(questions, others, settings)
    with serve(programs, model, context=context, threads=threads) as server:
        evaluator = Stepwise(server, settings, prompts, encoding)
        evaluator.measure(questions, general).write(work.out / "tuned.json")
        recited = {split: evaluator.recitations(examples) for split, examples in to_recite.items()}
    write_json(work.out / "asked.json", asked | {"recited": recited})


if __name__ == "__main__":
    with exit_on_user_error():
        job = Quantize.from_command_line()
        job.require_current_needs()
        programs = LlamaCpp.find()
        run(job, partial(quantize, job, programs), found={"llama_cpp": programs.describe()})
