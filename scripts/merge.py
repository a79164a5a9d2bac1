"""A trained tier -> results/TIER/merged: the base model's files with the training folded in."""

from functools import partial

from tiertune.chain.runner import Work, run
from tiertune.config.start_folders import METADATA
from tiertune.errors import exit_on_user_error
from tiertune.examples import Encoding, Examples
from tiertune.files import Json, read_json
from tiertune.jobs.export import REPORT, Merge


def stated_on_the_card(job: Merge) -> Json:
    """Not the whole metadata as an input, since its times would have the same weights merged again."""
    metadata = read_json(job.publish_of(job.tier_name).folder / METADATA)
    return {key: metadata[key] for key in ("terms", "intended_use")}


def merge(job: Merge, work: Work) -> None:
    from tiertune.export.card import model_card
    from tiertune.export.checking import Reference, load_merged
    from tiertune.export.checkpoints import DTYPES, write_checkpoint
    from tiertune.export.merging import copy_files, merged_tensors, require_plain_weights, update_configs
    from tiertune.modeling.device import choose_runtime
    from tiertune.modeling.loading import load_tuned
    from tiertune.modeling.prompts.tokenizer import warn_if_misread

    tier, base, encoded = job.tier, job.base_model.model_folder, job.train.encode.folder
    encoding, runtime = Encoding.read(encoded / "encoding.json"), choose_runtime(tier)
    dtype = DTYPES[job.precision]
    require_plain_weights(base, tier)

    trained = load_tuned(base, job.train.folder / "model", tier, runtime, encoding)
    examples = Examples(encoded / "train")
    reference, saw_images = Reference(trained, examples, encoding, runtime), bool(examples.images)
    write_checkpoint(work.out, merged_tensors(trained, base, tier, dtype, saw_images=saw_images))
    copy_files(work.out, job.carried_over(), encoded / "tokenizer")
    update_configs(work.out, trained, tier, encoding, dtype)
    del trained
    warn_if_misread(work.out, tier)

    reload = partial(load_merged, work.out, tier, runtime, work.scratch / "offload")
    agreement = reference.check("The merged model", reload, job.precision, job.tolerance)
    agreement.write(work.out / REPORT)
    hub_id = None if job.base_model.is_local else tier.model
    card = model_card(job.title, tier, hub_id, agreement, work.request.found["card"], saw_images=saw_images)
    (work.out / "README.md").write_text(card, encoding="utf-8")


if __name__ == "__main__":
    with exit_on_user_error():
        job = Merge.from_command_line()
        job.require_passed_gates()
        run(job, partial(merge, job), found={"precision": job.precision, "card": stated_on_the_card(job)})
