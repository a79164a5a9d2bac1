"""The conversations and the model that every contender of the training benchmark gets."""

from itertools import cycle, islice
from pathlib import Path

from tiertune.errors import UserError
from tiertune.files import Json, read_json

EQUAL_TOKENS = 256
_FILE_NAMES = ("pubmedqa_labeled.json", "ori_pqal.json")
_TURNS_PAST_2048_TOKENS = 8


def pubmedqa_conversations(folder: Path, count: int) -> list[Json]:
    """The first `count` questions in the publisher's file."""
    return [
        _exchange(
            "\n".join(row["CONTEXTS"]) + f"\n\nQuestion: {row['QUESTION']}",
            f"{row['LONG_ANSWER']}\n\nAnswer: {row['final_decision']}",
        )
        for row in _questions(folder, count)
    ]


def long_conversations(folder: Path, count: int) -> list[Json]:
    """Several questions to a conversation, so that each can be cut to the full length."""
    rows = pubmedqa_conversations(folder, count * _TURNS_PAST_2048_TOKENS)
    return [
        {"messages": [turn for row in rows[at::count] for turn in row["messages"]]} for at in range(count)
    ]


def equal_conversations(folder: Path, count: int) -> list[Json]:
    """Each answer is its abstract, repeated to past `EQUAL_TOKENS`, so that all can be cut to that length."""
    return [
        _exchange(row["QUESTION"], " ".join(islice(cycle(" ".join(row["CONTEXTS"]).split()), EQUAL_TOKENS)))
        for row in _questions(folder, count)
    ]


def fetch_model(name: str) -> Path:
    """Downloaded before any clock starts."""
    if Path(name).is_dir():
        return Path(name).absolute()
    from tiertune.config import Tier
    from tiertune.training.download import HubModel

    model = HubModel.look_up(Tier(model=name), pinned=None)
    model.download(weights=True)
    return model.folder


def _questions(folder: Path, count: int) -> list[Json]:
    file = next((folder / name for name in _FILE_NAMES if (folder / name).is_file()), None)
    if file is None:
        raise UserError(f"{folder} has neither {' nor '.join(_FILE_NAMES)}.")
    rows = list(islice(read_json(file).values(), count))
    if len(rows) < count:
        raise UserError(f"{file} has {len(rows)} questions, and this needs {count}. Lower --conversations.")
    return rows


def _exchange(prompt: str, answer: str) -> Json:
    return {"messages": [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]}
