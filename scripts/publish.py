"""Put a trained model together with its tokenizer, model card and audit record."""

from functools import partial

from tiertune.chain.runner import Work, run
from tiertune.errors import exit_on_user_error
from tiertune.files import link_or_copy, read_json, write_json
from tiertune.jobs.training import CONTINUES, Publish
from tiertune.training.card import model_card
from tiertune.training.metadata import name_base_model, training_metadata


def publish(job: Publish, work: Work) -> None:
    inputs = job.inputs()
    for role, path in inputs.items():
        if role.startswith(("train/model/", "encode/tokenizer/")) or role == "train/metrics.jsonl":
            link_or_copy(path, work.out / path.name)
    base = read_json(inputs["fetch_model/model.json"])
    name_base_model(work.out, base)

    metadata = training_metadata(
        job.project.config,
        job.tier_name,
        base=base,
        run=read_json(inputs["train/run.json"]),
        tokens=read_json(inputs["encode/statistics.json"]),
        continues=job.train.receipt.request.found.get(CONTINUES),
    )
    write_json(work.out / "training_metadata.json", metadata)
    corpus, encoding = (read_json(inputs[role]) for role in ("curate/summary.json", "encode/encoding.json"))
    card = model_card(metadata, corpus, encoding)
    (work.out / "README.md").write_text(card, encoding="utf-8")


if __name__ == "__main__":
    with exit_on_user_error():
        job = Publish.from_command_line()
        run(job, partial(publish, job))
