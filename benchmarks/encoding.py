"""Times encoding against plain batched tokenizing, on the same rows and cores, and compares its bytes.

    python benchmarks/encoding.py --model FOLDER [--compare CHECKOUT]

Plain is `apply_chat_template` on a thousand chats at a time, the tokenizer's batch call, and the ids written
to a file. It makes no masks and escapes nothing. Both sides are timed from the loaded tokenizer to the last
byte written, so encoding pays for starting its worker processes.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from tiertune.chain.environment import describe_hardware, usable_cores
from tiertune.config import Tier
from tiertune.files import Json, read_jsonl, write_jsonl
from tiertune.modeling.prompts import Prompts
from tiertune.modeling.prompts.tokenizer import load_tokenizer
from tiertune.records import Message, Record, read_records
from tiertune.tokens.base_model import load_prompts
from tiertune.tokens.encoder import Encoder
from tiertune.tokens.splits import encode_splits

TEXT = Path(__file__).parents[1] / "src/tiertune/evaluation/general.txt"
SYSTEM = "You are a careful clinical assistant. Answer from the case alone, and say what is missing."
BATCH = 1000
COMPARED_ROWS = 3000
LONGEST = 100_000

# Only what every release has, since it runs on another checkout's code.
OTHER_CHECKOUT = f"""
import sys
from pathlib import Path
from tiertune.config import Tier
from tiertune.examples import write_examples
from tiertune.records import read_records
from tiertune.tokens.base_model import load_prompts
from tiertune.tokens.encoder import Encoder

model, template, rows, out = sys.argv[1:]
tier = Tier(model=model, chat_template=template or None, max_seq_length={LONGEST})
encoder = Encoder(load_prompts(Path(model), tier))
write_examples(Path(out), (one for row in read_records(Path(rows)) for one in encoder.encode(row).examples))
"""


class Chats:
    """Seeded chats of words in random order. One word in six is a made-up term or number, and mostly new.

    Encoding remembers words, so a small vocabulary would flatter it.
    """

    def __init__(self) -> None:
        self._random, self._words = random.Random(0), TEXT.read_text(encoding="utf-8").split()

    def corpus(self, rows: int) -> Iterator[Record]:
        """Mostly one question and answer, half of those with reasoning. One chat in ten has three."""
        for number in range(rows):
            turns = self._turns(3, 20, 150) if number % 10 == 0 else self._turns(1, 20, 400)
            if number % 2:
                turns[-1]["reasoning_content"] = self._text(50, 400)
            yield Record(str(number), "chats", [{"role": "system", "content": SYSTEM}, *turns])

    def long(self) -> Record:
        return Record("long", "chats", self._turns(100, 10, 30))

    def _turns(self, answers: int, least: int, most: int) -> list[Message]:
        turns: list[Message] = []
        for _ in range(answers):
            turns.append({"role": "user", "content": self._text(least, most)})
            turns.append({"role": "assistant", "content": self._text(least, most)})
        return turns

    def _text(self, least: int, most: int) -> str:
        return " ".join(self._word() for _ in range(self._random.randint(least, most)))

    def _word(self) -> str:
        word, draw = self._random.choice(self._words), self._random.random()
        if draw < 0.14:
            return word[:5] + self._random.choice(self._words)[-5:]
        return f"{self._random.expovariate(0.02):.1f}" if draw < 0.17 else word


def as_row(record: Record) -> Json:
    return {"id": record.id, "source": record.source, "messages": record.messages}


def tokenize_plainly(prompts: Prompts, rows: Path, out: Path) -> None:
    tokenizer, chats = prompts.tokenizer, (row["messages"] for row in read_jsonl(rows))
    keeps_reasoning = "reasoning_content" in tokenizer.chat_template
    with out.open("wb") as file:
        while batch := list(islice(chats, BATCH)):
            # Encoding writes reasoning into the answer where the template has no place for it.
            for turn in () if keeps_reasoning else chain(*batch):
                if reasoning := turn.pop("reasoning_content", None):
                    turn["content"] = f"<think>\n{reasoning}\n</think>\n\n{turn['content']}"
            texts = tokenizer.apply_chat_template(batch, tokenize=False)
            ids = tokenizer(texts, add_special_tokens=False, return_attention_mask=False)["input_ids"]
            np.fromiter(chain(*ids), np.int32).tofile(file)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def differing_files(checkout: Path, tier: Tier, prompts: Prompts, rows: Path, folder: Path) -> list[str]:
    # A release that misreads this model's tokenizer files reads them rightly as they are saved here.
    load_tokenizer(Path(tier.model), tier).save_pretrained(folder / "model")
    command = [
        sys.executable,
        "-c",
        OTHER_CHECKOUT,
        folder / "model",
        tier.chat_template or "",
        rows,
        folder / "other",
    ]
    subprocess.run(
        list(map(str, command)), check=True, env=os.environ | {"PYTHONPATH": str(checkout / "src")}
    )
    encode_splits({"train": rows}, Encoder(prompts), folder / "own")
    other = sorted((folder / "other").iterdir())
    return [
        file.name for file in other if file.read_bytes() != (folder / "own/train" / file.name).read_bytes()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", type=Path, required=True, help="a folder with a chat model's tokenizer")
    parser.add_argument("--chat-template", help="a Jinja file to use in place of the model's template")
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--corpus", type=Path, help="a train.jsonl of chats to use in place of made-up ones")
    parser.add_argument("--compare", type=Path, help="another checkout, which must give the same bytes")
    arguments = parser.parse_args()
    if arguments.compare and not (arguments.compare / "src/tiertune").is_dir():
        parser.error(f"{arguments.compare} is not a checkout of tiertune")
    tier = Tier(model=str(arguments.model), chat_template=arguments.chat_template, max_seq_length=LONGEST)
    prompts, chats = load_prompts(arguments.model, tier), Chats()

    with tempfile.TemporaryDirectory() as name:
        folder, long_chat = Path(name), chats.long()
        rows, sample = folder / "rows.jsonl", folder / "sample.jsonl"
        records = read_records(arguments.corpus) if arguments.corpus else chats.corpus(arguments.rows)
        write_jsonl(rows, map(as_row, islice(records, arguments.rows)))
        count = sum(1 for _ in read_jsonl(rows))
        long_seconds = seconds(lambda: Encoder(prompts).encode(long_chat))
        plain = seconds(lambda: tokenize_plainly(prompts, rows, folder / "plain.bin"))
        ours = seconds(lambda: encode_splits({"train": rows}, Encoder(prompts), folder / "timed"))

        print(f"{count:,} chats on {usable_cores()} cores of {describe_hardware()['cpu']}")
        for label, taken, ids in (
            ("plain", plain, "plain.bin"),
            ("encode", ours, "timed/train/input_ids.bin"),
        ):
            print(f"{label:<7}{taken:6.1f} s for {(folder / ids).stat().st_size // 4:,} tokens")
        print(f"encode is {plain / ours:.2f} times as fast. A chat of 200 turns takes {long_seconds:.2f} s.")
        if arguments.compare:
            write_jsonl(sample, [*islice(read_jsonl(rows), COMPARED_ROWS), as_row(long_chat)])
            if differing := differing_files(arguments.compare, tier, prompts, sample, folder):
                sys.exit(f"{arguments.compare} gives other bytes in {', '.join(differing)}.")
            compared = min(count, COMPARED_ROWS)
            print(f"{arguments.compare} gives the same bytes for {compared:,} of them and the long chat.")


if __name__ == "__main__":
    main()
