"""Times `generate` against a loopback server of fixed delay, and checks that its memory holds no text.

Usage: python benchmarks/generating.py [--rows 100000]. Exits 1 if a target is missed.
"""

import argparse
import asyncio
import json
import os
import random
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml
from aiohttp import web

from tiertune import SNAKEFILE
from tiertune.chain.environment import describe_hardware
from tiertune.jobs.generation import GENERATED

IN_FLIGHT = 64
LEAST_RATE = 0.9
"""Of the ideal, which is IN_FLIGHT rows each delay."""
MOST_HELD = 0.05
"""Of the text by which long replies exceed short ones."""
SHORT, LONG = 400, 4000
"""Characters of a reply."""
CHECK = 'def is_sound(row, variables):\n    return None if row["conclusion"] else "no conclusion"\n'


@dataclass(frozen=True)
class Result:
    seconds: float
    """From the start of the process to its end."""
    asking_seconds: float
    """From the first request to the last reply."""
    peak_bytes: int


class Server:
    def __init__(self, delay: float, reply_chars: int) -> None:
        self._delay, self._chars = delay, reply_chars
        self._words = "".join(random.Random(0).choices("abcdefghij  ", k=100 * reply_chars))
        self.requests = self.in_flight = self.most_in_flight = 0
        self.first = self.last = 0.0

    async def answer(self, request: web.Request) -> web.Response:
        self.first = self.first or time.perf_counter()
        self.requests, self.in_flight = self.requests + 1, self.in_flight + 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        seed = (await request.json())["seed"]
        await asyncio.sleep(self._delay)
        text = self._words[seed % (99 * self._chars) :][: self._chars]
        case = {"history": f"Case {seed}.", "reasoning": text, "conclusion": "Refer."}
        self.in_flight, self.last = self.in_flight - 1, time.perf_counter()
        choice = {"message": {"content": json.dumps(case)}, "finish_reason": "stop"}
        return web.json_response({"choices": [choice], "usage": {"completion_tokens": self._chars // 4}})


def write_project(folder: Path, url: str, rows: int) -> None:
    """With the oncoagent recipe's matrix, prompt and schema. No made-up reply would pass its check."""
    generate = yaml.safe_load((SNAKEFILE.parent / "recipes/oncoagent/cases.yaml").read_bytes())
    generate |= {"rows": rows, "check": "checks.py:is_sound", "judge": None}
    generate["teacher"] = {"url": url, "model": "fixed-delay", "concurrency": IN_FLIGHT}
    config = {"data": {"sources": {"cases": {"generate": generate}}}, "tiers": {"tier1": {"model": "unused"}}}
    (folder / "config.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
    (folder / "checks.py").write_text(CHECK, encoding="utf-8")


def generate(folder: Path) -> tuple[float, int]:
    """Seconds and peak bytes."""
    start, script = time.perf_counter(), SNAKEFILE.parent / "scripts/generate.py"
    process = subprocess.Popen([sys.executable, script, "cases"], cwd=folder, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError("generate failed.")
    return time.perf_counter() - start, usage.ru_maxrss * 1024


async def measure(rows: int, delay: float, reply_chars: int) -> Result:
    server, application = Server(delay, reply_chars), web.Application()
    application.router.add_post("/v1/chat/completions", server.answer)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    with TemporaryDirectory() as temporary:
        write_project(folder := Path(temporary), f"http://127.0.0.1:{runner.addresses[0][1]}/v1", rows)
        seconds, peak = await asyncio.to_thread(generate, folder)
        with next(folder.glob(f"results/store/generate/*/{GENERATED}")).open("rb") as file:
            kept = sum(1 for _ in file)
    await runner.cleanup()
    if not kept == server.requests == rows or server.most_in_flight > IN_FLIGHT:
        raise RuntimeError(
            f"{kept} rows came of {server.requests} requests, {server.most_in_flight} at once."
        )
    return Result(seconds, server.last - server.first, peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="for memory, from a server with no delay")
    parser.add_argument("--timed-rows", type=int, default=6400)
    parser.add_argument("--delay", type=float, default=0.5, help="seconds for each timed reply")
    parser.add_argument("--only", choices=("rate", "memory"))
    arguments, missed = parser.parse_args(), False
    print(describe_hardware())

    if arguments.only != "memory":
        rows, delay = arguments.timed_rows, arguments.delay
        timed, ideal_seconds = asyncio.run(measure(rows, delay, LONG)), rows * delay / IN_FLIGHT
        print(
            f"{rows:,} rows at {delay:g} s a reply: {ideal_seconds / timed.seconds:.1%} of the ideal "
            f"{IN_FLIGHT / delay:g} rows/s (target {LEAST_RATE:.0%}), and "
            f"{ideal_seconds / timed.asking_seconds:.1%} without starting and writing the build"
        )
        missed |= ideal_seconds / timed.seconds < LEAST_RATE

    if arguments.only != "rate":
        rows, peaks = arguments.rows, []
        for chars in (SHORT, LONG):
            peaks.append((result := asyncio.run(measure(rows, 0, chars))).peak_bytes)
            print(
                f"{rows:,} rows, {rows * chars / 1e6:.0f} MB of text: peak {result.peak_bytes / 1e6:.0f} MB"
            )
        held = (peaks[1] - peaks[0]) / (rows * (LONG - SHORT))
        print(f"Memory grew by {held:.1%} of the added text (limit {MOST_HELD:.0%})")
        missed |= held > MOST_HELD
    sys.exit(missed)


if __name__ == "__main__":
    main()
