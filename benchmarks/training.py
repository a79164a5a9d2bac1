"""Time tiertune and its peers on the same training steps, each in a process of its own.

    python benchmarks/training.py DATA                       tiertune, Unsloth and TRL
    python benchmarks/training.py DATA --qwen-small-shape    the same on a small hybrid Qwen3.5
    python benchmarks/training.py DATA --qwen-9b-shape       on a GPU, against transformers + PEFT and Unsloth
    python benchmarks/training.py DATA --scaling             tiertune on ten times the examples

DATA is a folder with PubMedQA's ori_pqal.json, under that name or as pubmedqa_labeled.json. Every step is
the same conversations, so no contender's shuffling can give it other work. Use a quiet machine.

A peer's best settings are micro-batches grouped by length, at the fastest of --best-batch, with no gradient
checkpointing, fused AdamW and tiertune's allocator settings. --scaling cuts every example to 256 tokens.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from training_contenders import Bench, Failure, Result
from training_report import Report
from training_workload import (
    EQUAL_TOKENS,
    equal_conversations,
    fetch_model,
    long_conversations,
    pubmedqa_conversations,
)

from tiertune.errors import UserError, exit_on_user_error
from tiertune.files import Json, write_json
from tiertune.offline import disable_telemetry

PEERS = ("unsloth", "trl", "peft")
CONTENDERS = ("tiertune", *(f"{peer}-{how}" for peer in PEERS for how in ("best", "oncoagent")))
ON_CPU = ("tiertune", "unsloth-best", "trl-best", "unsloth-oncoagent", "trl-oncoagent")
ON_GPU = ("tiertune", "unsloth-best", "peft-best", "unsloth-oncoagent", "peft-oncoagent")


def compare(bench: Bench, rows: list[Json], arguments: argparse.Namespace) -> Report:
    contenders = arguments.contenders or (ON_GPU if arguments.qwen_9b_shape else ON_CPU)
    bench.write_project(rows, epochs=arguments.steps)
    ours = bench.run_tiertune() if "tiertune" in contenders else None
    if ours is None:
        bench.encode()
    report = Report(bench.measure_machine())
    report.print_header()
    if ours:
        report.add(ours)
    for result in _peer_results(bench, contenders, arguments):
        report.add(result)
    report.print_ratios()
    return report


def _peer_results(
    bench: Bench, contenders: tuple[str, ...], arguments: argparse.Namespace
) -> Iterator[Result | Failure]:
    for contender in contenders:
        peer, _, how = contender.partition("-")
        if how == "oncoagent":
            yield bench.run_peer(contender, peer, arguments.steps, batch=bench.per_step // 2, tuned=False)
        elif how == "best":
            for batch in arguments.best_batch:
                name = contender if len(arguments.best_batch) == 1 else f"{contender}-{batch}"
                yield bench.run_peer(name, peer, arguments.steps, batch=batch, tuned=True)


def scale(bench: Bench, rows: list[Json]) -> Report:
    """An epoch on a tenth of `rows`, and one on all. Memory follows their lengths, so those are equal."""
    report = None
    for name, part in (("1x", rows[::10]), ("10x", rows)):
        sized = replace(bench, folder=bench.folder / name)
        sized.write_project(part, epochs=1)
        result = sized.run_tiertune(f"tiertune-{name}")
        if report is None:
            report = Report(sized.measure_machine())
            report.print_header()
        report.add(result)
    assert report
    report.print_scaling()
    return report


def main() -> None:
    arguments = _arguments()
    disable_telemetry()
    folder = (arguments.folder or Path(tempfile.mkdtemp(prefix="tiertune-benchmark-"))).absolute()
    if folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} is not empty, and a stored build would not be timed. Name a new folder.")
    print(f"Projects and logs are in {folder}", flush=True)

    count = arguments.conversations * (10 * arguments.steps if arguments.scaling else 1)
    bench = Bench(folder, fetch_model(arguments.model), arguments.conversations, arguments.method)
    if arguments.qwen_small_shape:
        bench = bench.with_random_qwen("small")
    if arguments.qwen_9b_shape:
        bench = bench.with_random_qwen("9b")
        rows = long_conversations(arguments.data, count)
    elif arguments.scaling:
        bench, rows = replace(bench, cut_at=EQUAL_TOKENS), equal_conversations(arguments.data, count)
    else:
        rows = pubmedqa_conversations(arguments.data, count)

    report = scale(bench, rows) if arguments.scaling else compare(bench, rows, arguments)
    write_json(folder / "results.json", report.as_json())
    if problems := report.problems(same_loss=not arguments.scaling):
        sys.exit("\n".join(problems))


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("data", type=Path, help="the folder with PubMedQA's file")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hub id or a folder")
    add("--method", choices=("qlora", "lora"), default="qlora")
    add("--conversations", type=int, default=16, help="in each step, an even number (default 16)")
    add("--steps", type=int, default=3, help="the median of these is reported (default and least 3)")
    add("--contenders", nargs="+", choices=CONTENDERS, metavar="NAME", help=", ".join(CONTENDERS))
    add("--best-batch", nargs="+", type=int, default=[2], help="micro-batches to try for the -best peers")
    add("--qwen-9b-shape", action="store_true", help="random weights, 2,048 tokens, --model's tokenizer")
    add("--qwen-small-shape", action="store_true", help="8 random layers, a quarter as wide as the 9B's")
    add(
        "--scaling",
        action="store_true",
        help="tiertune on STEPS steps of examples, then on ten times as many",
    )
    add("--folder", type=Path, help="where to work (default: a new temporary folder)")
    arguments = parser.parse_args()
    if arguments.steps < 3 and not (arguments.scaling and arguments.steps > 0):
        parser.error("a median needs --steps of 3 or more")
    if arguments.conversations < 2 or any(
        batch < 1 or arguments.conversations % batch for batch in (2, *arguments.best_batch)
    ):
        parser.error("--conversations must be a multiple of 2 and of each --best-batch")
    return arguments


if __name__ == "__main__":
    with exit_on_user_error():
        main()
