"""Which steps a replay trains again."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple


class Stretch(NamedTuple):
    """From the state after step `start` to that after step `end`."""

    start: int
    end: int


def draw_point(points: Sequence[int]) -> int:
    """From the system's randomness, which no record decides. The last point is replayed in any case."""
    return secrets.choice(points[:-1] or points)


def choose(points: Sequence[int], published: int, start: int, steps: int, *, wraps: bool) -> list[Stretch]:
    """`steps` from `start`, and the last stretch. Steps left over at the end go on from the first point."""
    wanted = [Stretch(start, min(start + steps, published)), Stretch(points[-1], published)]
    if wraps and (left := start + steps - published) > 0:
        wanted.append(Stretch(points[0], min(points[0] + left, published)))
    joined: list[Stretch] = []
    for stretch in sorted(wanted):
        if joined and stretch.start <= joined[-1].end:
            joined[-1] = Stretch(joined[-1].start, max(joined[-1].end, stretch.end))
        else:
            joined.append(stretch)
    return joined
