"""Commands that use or share a trained tier."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

import typer

from tiertune.chain.project import Project
from tiertune.cli.answers import answer, project_as_a_run_sees_it
from tiertune.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, TierOption
from tiertune.config import load_config
from tiertune.errors import UserError
from tiertune.files import Json
from tiertune.offline import go_offline
from tiertune.startup import hide_from_probes
from tiertune.terminal import printable, printable_line

app = typer.Typer()

_NEW, _IMAGE = "/new", "/image"
_ONE_CONVERSATION = (
    "Warning: these lines are one conversation, so each answer sees all the lines before it. "
    "To answer each alone, use `tiertune predict FILE --out ANSWERS.jsonl`."
)


@app.command()
def predict(
    file: Annotated[Path, typer.Argument(help="The rows to answer, in any format that a source may have.")],
    out: Annotated[Path, typer.Option(help="The JSONL file to write. OUT.json names the model.")],
    tier: Annotated[str, typer.Option(help="A tier, such as 1 or tier1, or cascade.")] = "tier1",
    source: Annotated[str | None, typer.Option(help="The source whose templates apply.")] = None,
    row_per: Annotated[
        Literal["line", "paragraph", "file"] | None, typer.Option(help="In plain text.")
    ] = None,
    table: Annotated[str | None, typer.Option(help="The sheet or JSON key to read.")] = None,
    encoding: Annotated[str | None, typer.Option(help="The file's encoding.")] = None,
    max_new_tokens: Annotated[int | None, typer.Option(min=1, help="In place of the evaluation's.")] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, help="The most rows to answer at once.")] = None,
    as_json: JsonOption = False,
    configfile: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Answer each row of a file alone. After a kill, the same command goes on."""
    project = Project(load_config(configfile))
    go_offline()
    if "transformers" not in sys.modules:  # Once imported, it remembers what it found.
        hide_from_probes({"scipy", "sklearn", "wandb"})
    from tiertune.serving import project as serving
    from tiertune.serving.reading import InputFile

    given = {"row_per": row_per, "table": table, "encoding": encoding}
    rows = InputFile(file, {key: value for key, value in given.items() if value})
    record = serving.predict(
        project, rows, out, tier=tier, source=source, max_new_tokens=max_new_tokens, batch_size=batch_size
    )
    answer(record | {"ok": record["rows"]["failed"] < record["rows"]["read"]}, _summary, as_json)


def _summary(record: Json) -> Iterator[str]:
    rows = record["rows"]
    shares = ", ".join(f"{count:,} by {tier}" for tier, count in sorted(rows["by_tier"].items()))
    yield f"Answered {rows['answered']:,} of {rows['read']:,} rows in {record['answers']['path']}" + (
        f": {shares}." if shares else "."
    )
    for key, meaning in (
        ("abstained", "No tier was sure of"),
        ("failed", "Not answered, with the reason under `error`:"),
        ("warned_of", "Cut short, as `warning` says:"),
    ):
        if rows[key]:
            yield f"{meaning} {rows[key]:,}."


@app.command()
def chat(
    tier: TierOption = "tier1",
    system: Annotated[str | None, typer.Option(help="A system prompt.")] = None,
    max_new_tokens: Annotated[int, typer.Option(min=1, help="The longest answer.")] = 1024,
    configfile: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Talk to a trained tier. Each line of the input is a turn. `/image FILE` adds an image to the next."""
    go_offline()
    from tiertune.serving.published import Published

    published = Published.of(Project(load_config(configfile)), tier)
    from transformers import TextStreamer

    from tiertune.serving.chat import Conversation

    class Streamer(TextStreamer):  # type: ignore[misc]
        def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
            super().on_finalized_text(printable(text), stream_end)

    conversation = Conversation(published, system)
    streams = sys.stdout.isatty() and conversation.generates
    tokenizer = conversation.prompts.tokenizer
    must_warn = not sys.stdin.isatty()
    for line in _typed_lines(reads_images=conversation.prompts.images is not None):
        if must_warn and line != _NEW and conversation.remembers:
            must_warn = False
            print(_ONE_CONVERSATION, file=sys.stderr)
        if line == _NEW:
            conversation.forget()
        elif line.split()[0] == _IMAGE:
            _show(conversation.show, line.removeprefix(_IMAGE).strip(" \"'"))
        elif streams:
            streamer = Streamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
            conversation.answer(line, max_new_tokens, streamer)
        else:
            reply = conversation.answer(line, max_new_tokens)
            if "reasoning_content" in reply:
                print(printable(reply["reasoning_content"]), file=sys.stderr)
            print(printable(reply["content"]), flush=True)


def _show(show: Callable[[str], None], path: str) -> None:
    """At a terminal, a slip in a file's name does not cost the conversation."""
    try:
        show(path)
    except UserError as error:
        if not sys.stdin.isatty():
            raise
        print(printable_line(str(error)), file=sys.stderr)


def _typed_lines(*, reads_images: bool) -> Iterator[str]:
    at_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    if at_terminal:
        with suppress(ImportError):
            import_module("readline")  # Gives `input` editing and history.
        shows = f"{_IMAGE} FILE adds an image to the next turn, " * reads_images
        print(f"{shows}{_NEW} starts a new conversation, and Ctrl-D ends.")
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

    files = releasable_files(project_as_a_run_sees_it(configfile), path)
    address = upload(files, repository, public=public, message=f"Upload {path.resolve().name} with tiertune")
    print(printable_line(address))
