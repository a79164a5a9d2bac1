"""An endless sequence of the matrix's cells, of which every start covers each variable evenly."""

import random
from collections.abc import Iterator, Mapping, Sequence

from tiertune.config.generation import Value

Values = dict[str, Value]


class Matrix:
    """Each variable takes its least used value that leaves a possible cell. The seed breaks ties.

    Without exclusions, the counts of a variable's values never differ by more than one. Where exclusions
    force a value, the others catch up in the cells that allow them.
    """

    def __init__(
        self, variables: Mapping[str, Sequence[Value]], exclude: Sequence[Mapping[str, Sequence[Value]]]
    ) -> None:
        self._variables = variables
        bound = {name for entry in exclude for name in entry}
        # Free variables come last, so that no search goes back through them.
        self._order = sorted(variables, key=lambda name: (name not in bound, -len(variables[name]), name))
        self._decided_by: dict[tuple[str, Value], list[Mapping[str, Sequence[Value]]]] = {}
        for entry in exclude:
            last = max(entry, key=self._order.index)
            for value in entry[last]:
                self._decided_by.setdefault((last, value), []).append(entry)

    def impossible_values(self) -> Iterator[tuple[str, Value]]:
        """Those that are in no cell."""
        for name, values in self._variables.items():
            for value in values:
                if self._first_cell({**self._variables, name: [value]}, {}) is None:
                    yield name, value

    def cells(self, seed: int) -> Iterator[Values]:
        draw = random.Random(seed).random
        used = {name: dict.fromkeys(self._variables[name], 0) for name in self._order}
        while True:
            least_used_first = {
                name: sorted(
                    counts, key={value: count + draw() for value, count in counts.items()}.__getitem__
                )
                for name, counts in used.items()
            }
            if (cell := self._first_cell(least_used_first, {})) is None:
                return
            for name, value in cell.items():
                used[name][value] += 1
            yield {name: cell[name] for name in self._variables}

    def _first_cell(self, choices: Mapping[str, Sequence[Value]], start: Values) -> Values | None:
        if len(start) == len(self._order):
            return start
        name = self._order[len(start)]
        for value in choices[name]:
            cell = start | {name: value}
            entries = self._decided_by.get((name, value), ())
            is_excluded = any(all(cell[other] in entry[other] for other in entry) for entry in entries)
            if not is_excluded and (whole := self._first_cell(choices, cell)):
                return whole
        return None
