"""The geometry of the pages' charts, which `plot` in `charts.html.jinja` draws as inline SVG.

Positions are percentages of the plot, so a chart takes any width and its text keeps its size.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import ceil, floor, isfinite, log10
from typing import Literal

import numpy as np

Point = tuple[float, float]
Tick = tuple[float, str]
Scale = Literal["linear", "log", "count", "percent"]

LEFT, RIGHT, TOP, BOTTOM = 0, 100, 0, 100
_MOST_POINTS = 300
_MOST_OVERLAID_POINTS = 60
_MOST_PARTS = 5


@dataclass(frozen=True)
class Chart:
    """`dots` are values too sparse for a line, `guide` is a dashed line, and `marks` are upright ones."""

    title: str
    line: list[Point]
    dots: list[Point]
    guide: list[Point]
    marks: list[Tick]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


@dataclass(frozen=True)
class Overlay:
    """Several named lines, on the axes of `frame`."""

    frame: Chart
    lines: dict[str, list[Point]]


@dataclass(frozen=True)
class _Axis:
    scale: Scale
    levels: list[float]
    end: float

    @classmethod
    def over(cls, values: Sequence[float], scale: Scale) -> "_Axis":
        """A log axis spans whole powers of ten. The others start at zero."""
        if scale == "log":
            positive = [value for value in values if value > 0] or [1.0]
            low = floor(log10(min(positive)))
            decades = max(1, ceil(log10(max(positive))) - low)
            stride = ceil(decades / _MOST_PARTS)
            levels = [10.0 ** (low + stride * count) for count in range(ceil(decades / stride) + 1)]
            return cls(scale, levels, levels[-1])
        highest = max([0, *values]) or 1
        step = _round_step(highest)
        if scale == "count":
            step = max(1, step)
            return cls(scale, [step * count for count in range(floor(highest / step) + 1)], highest)
        levels = [step * count for count in range(ceil(highest / step - 1e-9) + 1)]
        return cls(scale, levels, levels[-1])

    def share(self, value: float) -> float:
        """How far along the axis a value lies. One below its start, as zero on a log axis, lies on it."""
        start = self.levels[0]
        value = max(value, start)
        return log10(value / start) / log10(self.end / start) if self.scale == "log" else value / self.end

    def text(self, level: float) -> str:
        if self.scale == "percent":
            return f"{100 * level:g}%"
        if 0 < level < 1e-4 * (1 if self.scale == "log" else 100) or level >= 1e7:
            return np.format_float_scientific(level, precision=1, trim="-", exp_digits=1).replace(".e", "e")
        return f"{level / 1000:g}k" if level >= 1000 else f"{level:g}"


def chart(
    title: str,
    line: Sequence[Point],
    dots: Sequence[Point] = (),
    *,
    guide: Sequence[Point] = (),
    marks: Sequence[Tick] = (),
    x: Scale = "count",
    y: Scale = "linear",
) -> Chart:
    """A long line is averaged down to a few hundred points. What is not a finite number is not drawn."""
    line, dots = _averaged(line, _MOST_POINTS), [point for point in dots if isfinite(point[1])]
    points = [*line, *dots, *guide]
    across = _Axis.over([at for at, _ in (*points, *marks)], x)
    up = _Axis.over([value for _, value in points], y)

    def left(value: float) -> float:
        return round(float(RIGHT * across.share(value)), 2)

    def top(value: float) -> float:
        return round(float(BOTTOM * (1 - up.share(value))), 2)

    def placed(points: Sequence[Point]) -> list[Point]:
        return [(left(at), top(value)) for at, value in points]

    return Chart(
        title,
        placed(line),
        placed(dots),
        placed(guide),
        [(left(at), text) for at, text in marks],
        [(left(level), across.text(level)) for level in across.levels],
        [(top(level), up.text(level)) for level in up.levels],
    )


def overlay(title: str, lines: Mapping[str, Sequence[Point]]) -> Overlay:
    """Its lines are averaged further than a chart's, or their noise would hide each other."""
    lines = {name: _averaged(line, _MOST_OVERLAID_POINTS) for name, line in lines.items()}
    together = chart(title, [], [point for line in lines.values() for point in line], x="linear")
    placed = iter(together.dots)
    return Overlay(
        replace(together, dots=[]), {name: list(islice(placed, len(line))) for name, line in lines.items()}
    )


def _averaged(line: Sequence[Point], most: int) -> list[Point]:
    line = [point for point in line if isfinite(point[1])]
    if len(line) <= most:
        return line
    # Were its last stretches the shorter half, a line would seem to grow noisy towards its end.
    stretches = np.array_split(np.array(line), len(line) // ceil(len(line) / most))
    return [tuple(stretch.mean(axis=0)) for stretch in stretches]


def _round_step(span: float) -> float:
    """1, 2 or 5 times a power of ten, whichever first cuts the span into few enough parts."""
    power = 10.0 ** floor(log10(span / _MOST_PARTS))
    return next(power * factor for factor in (1, 2, 5, 10) if _MOST_PARTS * power * factor >= span)
