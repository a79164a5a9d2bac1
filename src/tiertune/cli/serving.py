"""Commands that use or share a trained tier."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from tiertune.chain.job import WHOLE_BUILD
from tiertune.chain.project import Project
from tiertune.chain.seals import PROVENANCE
from tiertune.cli.options import DEFAULT_CONFIG, ConfigOption, TierOption
from tiertune.config import load_config
from tiertune.errors import UserError
from tiertune.jobs.training import Publish
from tiertune.offline import go_offline
from tiertune.terminal import printable, printable_line
from tiertune.workflow.image import Image, surrounding_digest

app = typer.Typer()

_NEW = "/new"


@app.command()
def chat(
    tier: TierOption = "tier1",
    system: Annotated[str | None, typer.Option(help="A system prompt.")] = None,
    max_new_tokens: Annotated[int, typer.Option(min=1, help="The longest answer.")] = 1024,
    configfile: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Talk to a trained tier. Each line of the input is a turn."""
    config = load_config(configfile)
    job = Publish(Project(config), config.tier_name(tier))
    final = job.published()[WHOLE_BUILD]
    statement = final / PROVENANCE / f"{job.train.label}.json"
    if not statement.is_file():
        raise UserError(f"{job.tier_name} is not trained yet. Run `snakemake --cores 1 {final}`.")

    go_offline()
    from transformers import TextStreamer

    from tiertune.export.chat import Conversation

    class Streamer(TextStreamer):  # type: ignore[misc]
        def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
            super().on_finalized_text(printable(text), stream_end)

    conversation = Conversation(final, statement, job.tier, system)
    streams = sys.stdout.isatty() and conversation.generates
    tokenizer = conversation.prompts.tokenizer
    for line in _typed_lines():
        if line == _NEW:
            conversation.forget()
        elif streams:
            streamer = Streamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
            conversation.answer(line, max_new_tokens, streamer)
        else:
            reply = conversation.answer(line, max_new_tokens)
            if "reasoning_content" in reply:
                print(printable(reply["reasoning_content"]), file=sys.stderr)
            print(printable(reply["content"]), flush=True)


def _typed_lines() -> Iterator[str]:
    at_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    if at_terminal:
        with suppress(ImportError):
            import_module("readline")  # Gives `input` editing and history.
        print(f"{_NEW} starts a new conversation, and Ctrl-D ends.")
    while True:
        try:
            line = input("> " if at_terminal else "").strip()
            line.encode()
        except EOFError:
            return
        except UnicodeError:
            raise UserError("The input is not UTF-8 text. Convert it, for example with iconv.") from None
        if line:
            yield line


@app.command()
def push(
    path: Annotated[Path, typer.Argument(help="results/TIER/final, merged or model.gguf.")],
    repository: Annotated[str, typer.Argument(help="On the Hugging Face Hub, such as my-team/my-model.")],
    public: Annotated[bool, typer.Option("--public", help="Let anyone download it.")] = False,
    configfile: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Upload a trained model to a private repository on the Hub."""
    from tiertune.export.hub import releasable_files, upload

    project = Project(load_config(configfile), image_digest=surrounding_digest())
    if project.config.strict and (image := Image.named_in(project.config)) and image.path.is_file():
        project = replace(project, image_digest=image.digest(project.digests))
    files = releasable_files(project, path)
    address = upload(files, repository, public=public, message=f"Upload {path.resolve().name} with tiertune")
    print(printable_line(address))
