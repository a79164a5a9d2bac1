"""A merged model -> results/TIER/model.gguf, with its chat template and stop tokens."""

import logging
from functools import partial

from tiertune.chain.runner import Work, run
from tiertune.errors import exit_on_user_error
from tiertune.examples import Encoding, Examples
from tiertune.files import read_json
from tiertune.jobs.export import REPORT, Convert

log = logging.getLogger("tiertune.convert")

TEXT_ONLY = (
    "model.gguf cannot carry the vision tower, so it reads text only. This tier was trained with images, and "
    "its report and gates do not hold for this file. Serve merged/ to use images."
)


def convert(job: Convert, work: Work) -> None:
    from tiertune.export.checking import Reference
    from tiertune.export.gguf_file import load_gguf, write_gguf
    from tiertune.modeling.device import choose_runtime
    from tiertune.modeling.loading import load_tuned, with_kernels

    tier, encoded, path = job.tier, job.train.encode.folder, work.out / "model.gguf"
    encoding, runtime = Encoding.read(encoded / "encoding.json"), choose_runtime(tier)

    stops = encoding.stop_token_ids
    write_gguf(job.merge.folder, path, name=job.title, precision=job.precision, stop_token_ids=stops)

    trained = load_tuned(job.base_model.model_folder, job.train.folder / "model", tier, runtime, encoding)
    reference = Reference(trained, examples := Examples(encoded / "train"), encoding, runtime, images=False)
    del trained

    def reload() -> object:
        return with_kernels(load_gguf(path, runtime.dtype, work.scratch / "offload"), tier, runtime)

    agreement = reference.check("The GGUF", reload, job.precision, job.tolerance)
    agreement.write(work.out / REPORT, **({"warning": TEXT_ONLY} if examples.images else {}))


if __name__ == "__main__":
    with exit_on_user_error():
        job = Convert.from_command_line()
        job.require_passed_gates()
        run(job, partial(convert, job))
        if not job.store_only and (warning := read_json(job.folder / REPORT).get("warning")):
            log.warning("Warning: %s", warning)
