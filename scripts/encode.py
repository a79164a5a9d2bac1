"""The corpus to one tier's token ids and loss masks."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tiertune.chain.runner import Work, run
from tiertune.errors import exit_on_user_error
from tiertune.examples import Examples
from tiertune.jobs.data import Curate
from tiertune.jobs.tokens import Encode
from tiertune.records import IMAGES, Record, Split, read_records


def encode(job: Encode, work: Work) -> None:
    from tiertune.objectives import objective_for
    from tiertune.tokens.base_model import check_context_length, describe_encoding, load_prompts
    from tiertune.tokens.embeddings import fit_embeddings
    from tiertune.tokens.encoder import Encoder
    from tiertune.tokens.splits import encode_splits
    from tiertune.tokens.summary import log_summary, save_tokenizer, write_summary

    tier, model, corpus = job.tier, job.base_model.model_folder, Curate(job.project).folder
    files: dict[Split, Path] = {"train": corpus / "train.jsonl", "eval": corpus / "eval.jsonl"}

    def rows() -> Iterator[Record]:
        return (row for file in files.values() for row in read_records(file) if tier.reads(row.source))

    conversations = any(row.messages for row in rows())
    prompts = load_prompts(model, tier, conversations=conversations, image_folder=corpus / IMAGES)
    classes = objective_for(tier).find_classes(rows())
    encoding = describe_encoding(model, prompts, classes)

    accounts = encode_splits(files, Encoder(prompts, classes), work.out)
    check_context_length(model, tier, max(Examples(account.folder).longest() for account in accounts))
    fit_embeddings(model, prompts, encoding, work.out).write(work.out / "encoding.json")

    save_tokenizer(work.out / "tokenizer", prompts, accounts[0])
    if any(account.images for account in accounts):
        prompts.image_tokens().save(work.out / "tokenizer")
    write_summary(work.out, prompts, accounts)
    log_summary(prompts, accounts, tier_name=job.tier_name, stored_at=work.request.folder)


if __name__ == "__main__":
    with exit_on_user_error():
        job = Encode.from_command_line()
        # transformers would say that it found no torch.
        os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
        run(job, partial(encode, job))
