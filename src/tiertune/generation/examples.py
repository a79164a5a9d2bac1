"""Training rows of another source, to show in a prompt."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from tiertune.data.content import turn_text
from tiertune.data.corpus import TRAIN, Corpus, draw
from tiertune.data.curation import assign_sides
from tiertune.errors import UserError
from tiertune.files import Json
from tiertune.generation.cells import draw_number
from tiertune.jobs.generation import Generate


class Examples:
    """The sources that are not generated are curated as they will be, and only rows that train are drawn.

    The rows stand on a ring, and a draw takes the first after a random point. So a new or a forgotten row
    changes few prompts, and the replies to the others are still of use.
    """

    def __init__(self, job: Generate, scratch: Path, stack: ExitStack) -> None:
        config, wanted = job.project.config, job.generation.examples
        assert wanted
        builds = {source.name: source.folder for source in job.real_sources()}
        self._corpus = corpus = Corpus(
            {name: builds[name] for name in builds if name in config.data.sources}, stack
        )
        benchmarks = {name: builds[name] for name in sorted(config.data.benchmarks)}
        assign_sides(corpus, benchmarks, config.data, config.seed, scratch, stack)
        rows = np.flatnonzero(corpus.kept & corpus.of_source(wanted.source) & (corpus.sides == TRAIN))
        if len(rows) < wanted.count:
            raise UserError(
                f"{job.config_key}.generate.examples: '{wanted.source}' has {len(rows)} training rows, and "
                f"`count` is {wanted.count}."
            )
        points = draw(corpus.ids[rows], config.seed, "examples")
        self._rows, self._points, self._count = rows[np.argsort(points)], np.sort(points), wanted.count

    def drawn(self, *seed: object) -> tuple[str, list[str]]:
        """Their text, and their ids."""
        places: list[int] = []
        for number in range(self._count):
            place = int(np.searchsorted(self._points, np.uint64(draw_number(*seed, number))))
            while place % len(self._rows) in places:
                place += 1
            places.append(place % len(self._rows))
        rows = list(self._corpus.rows(self._rows[places]))
        text = "\n\n".join(f"Example {number}:\n{_shown(row)}" for number, row in enumerate(rows, 1))
        return text, [row["id"] for row in rows]


def _shown(row: Json) -> str:
    if "text" in row:
        return str(row["text"])
    turns = (turn for turn in row["messages"] if turn["role"] != "system")
    return "\n".join(f"{turn['role'].capitalize()}: {turn_text(turn)}" for turn in turns)
