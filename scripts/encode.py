"""The corpus to one tier's token ids and loss masks."""

from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from itertools import chain

from tiertune.chain.runner import Work, run
from tiertune.errors import exit_on_user_error
from tiertune.files import write_json
from tiertune.jobs.data import Curate
from tiertune.jobs.tokens import Encode
from tiertune.modeling.prompts.tokenizer import without_torch
from tiertune.records import read_records


def encode(job: Encode, work: Work) -> None:
    from tiertune.tokens.base_model import check_context_length, describe_encoding, load_prompts
    from tiertune.tokens.encoder import Encoder
    from tiertune.tokens.pairs import find_classes
    from tiertune.tokens.splits import encode_split
    from tiertune.tokens.summary import log_summary, save_tokenizer, write_summary

    tier, model, corpus = job.tier, job.base_model.model_folder, Curate(job.project).folder
    files = [corpus / "train.jsonl", corpus / "eval.jsonl"]

    conversations = any(record.messages for record in chain(*map(read_records, files)))
    prompts = load_prompts(model, tier, conversations=conversations)
    classes = find_classes(chain(*map(read_records, files))) if tier.task == "classification" else []
    write_json(work.out / "encoding.json", asdict(describe_encoding(model, prompts, classes)))

    encoder = Encoder(prompts, classes)
    train = encode_split("train", read_records(files[0]), encoder, work.out / "train")
    held_out = encode_split("eval", read_records(files[1]), encoder, work.out / "eval")
    check_context_length(model, tier, max(side.statistics()["length"]["max"] for side in (train, held_out)))

    save_tokenizer(work.out / "tokenizer", prompts, train)
    write_summary(work.out, prompts, [train, held_out])
    log_summary(work.out, prompts, [train, held_out], stored_at=work.request.folder)


if __name__ == "__main__":
    with exit_on_user_error():
        job = Encode.from_command_line()
        # A model's own code may need torch.
        with nullcontext() if job.tier.trust_remote_code else without_torch():
            run(job, partial(encode, job))
