"""What an encode build holds beside its examples, and what its log says of them."""

import hashlib
import logging
from pathlib import Path

from tiertune.examples import Examples
from tiertune.files import write_json, write_jsonl
from tiertune.logs import NOTICE
from tiertune.modeling.prompts import Prompts
from tiertune.tokens.splits import Account

log = logging.getLogger(__name__)


def save_tokenizer(folder: Path, prompts: Prompts, train: Account) -> None:
    """Saved so that a server, with no further setting, prompts and stops the model as it was trained."""
    tokenizer, thinking = prompts.tokenizer, prompts.settings.thinking
    if prompts.settings.task == "chat" and tokenizer.chat_template:
        if thinking is None:
            thinking = 2 * train.answers_with_reasoning > train.answers
        tokenizer.chat_template = prompts.template.source(thinking=thinking)
    if prompts.settings.chat_template == "chatml":
        tokenizer.eos_token = prompts.template.end_of_turn  # A server stops at EOS.
    tokenizer.save_pretrained(folder)


def write_summary(build: Path, prompts: Prompts, accounts: list[Account]) -> None:
    template = prompts.tokenizer.chat_template if prompts.settings.task == "chat" else None
    write_jsonl(build / "dropped.jsonl", (row for account in accounts for row in account.dropped))
    write_jsonl(build / "cut.jsonl", (row for account in accounts for row in account.cut))
    write_json(
        build / "statistics.json",
        {
            "format_version": 1,
            **{str(account.split): account.statistics() for account in accounts},
            "chat_template_sha256": hashlib.sha256(template.encode()).hexdigest() if template else None,
        },
    )


def log_summary(prompts: Prompts, accounts: list[Account], *, tier_name: str, stored_at: Path) -> None:
    for account in accounts:
        if account.rows or account.dropped:
            _log_account(account, prompts)
    if cut := sum(len(account.cut) for account in accounts):
        log.warning(
            "%d rows lost their end to `overlong: cut`. They are in %s.", cut, stored_at / "cut.jsonl"
        )
    log.info("`tiertune show-tokens --tier %s` shows the examples, and what is trained on.", tier_name)


def _unknown_tokens(account: Account, prompts: Prompts) -> int:
    """Byte-level tokenizers know every character, and some of them give the name to their EOS."""
    tokenizer = prompts.tokenizer
    if tokenizer.unk_token_id in (None, tokenizer.eos_token_id, tokenizer.bos_token_id):
        return 0
    counts = Examples(account.folder).token_counts(with_targets=prompts.settings.task == "seq2seq")
    return counts[tokenizer.unk_token_id]


def _log_account(account: Account, prompts: Prompts) -> None:
    split, counts, settings = account.split, account.statistics(), prompts.settings
    log.log(
        NOTICE,
        "{split}: {rows:,} rows give {examples:,} examples of {tokens:,} tokens, {trained_tokens:,} trained. "
        "Lengths: min {min}, median {median}, 95% {p95}, max {max}.".format(
            split=split, **counts, **counts["length"]
        ),
    )
    if account.images:
        log.info("%s: they show %s images, whose tokens carry no loss.", split, f"{len(account.images):,}")
    if account.dropped:
        log.warning("%s: %d rows are in dropped.jsonl: %s.", split, len(account.dropped), account.reasons())
    if unknown := _unknown_tokens(account, prompts):
        log.warning(
            "%s: the tokenizer lacks some characters of the text, and wrote %s %d times in their place.",
            *(split, prompts.tokenizer.unk_token, unknown),
        )
    if account.answers_with_reasoning and (settings.thinking is False or settings.task != "chat"):
        cause = "thinking: false" if settings.task == "chat" else f"task: {settings.task}"
        log.log(
            NOTICE,
            "%s: `%s` leaves out the reasoning of %d answers.",
            split,
            cause,
            account.answers_with_reasoning,
        )
    if settings.thinking and split == "train" and not account.answers_with_reasoning:
        log.warning("`thinking` is true, but no answer has reasoning: the model is not trained to think.")
