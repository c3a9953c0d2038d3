"""Draws panels of lines as an SVG."""

import math
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

Point = tuple[float, float]

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
PANEL_WIDTH, WIDTH, HEIGHT, LEFT, TOP = 340, 270, 200, 55, 35
LEGEND_TOP, LINE_HEIGHT = TOP + HEIGHT + 58, 16


@dataclass(frozen=True)
class Axis:
    ticks: list[float]  # The first and the last are its ends.
    logarithmic: bool = False

    def fraction(self, value: float) -> float:
        low, high = self.ticks[0], self.ticks[-1]
        value = min(max(value, low), high)
        if self.logarithmic:
            return math.log(value / low) / math.log(high / low)
        return (value - low) / (high - low)


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    x: Axis
    y: Axis
    lines: dict[str, list[Point]]
    marks: dict[Point, str] = field(default_factory=dict)  # Points of the lines, with labels.

    def place(self, x: float, y: float) -> Point:
        return round(WIDTH * self.x.fraction(x), 1), round(HEIGHT * (1 - self.y.fraction(y)), 1)


def linear_axis(end: float) -> Axis:
    steps = (digit * 10**power for power in range(9) for digit in (1, 2, 5))
    step = next(step for step in steps if 6 * step >= end)
    return Axis([step * index for index in range(math.ceil(end / step) + 1)])


def logarithmic_axis(values: list[float]) -> Axis:
    powers = [math.log10(value) for value in values if value > 0] or [0]
    ends = range(math.floor(min(powers)), math.floor(max(powers)) + 2)
    return Axis([10.0**power for power in ends], logarithmic=True)


def _text(x: float, y: float, text: str, anchor: str = "middle", weight: str = "normal") -> str:
    return (
        f'<text x="{x}" y="{y}" text-anchor="{anchor}" font-weight="{weight}">{escape(text)}</text>'
    )


def _line(points: list[Point], colour: str, width: int = 2) -> str:
    # A curve of thousands of steps needs no more than a point for each pixel.
    pixels = dict.fromkeys(f"{x:.0f},{y:.0f}" for x, y in points)
    style = f'fill="none" stroke="{colour}" stroke-width="{width}"'
    return f'<polyline points="{" ".join(pixels)}" {style}/>'


def _draw(panel: Panel) -> list[str]:
    parts = [
        _text(WIDTH / 2, -15, panel.title, weight="bold"),
        _text(WIDTH / 2, HEIGHT + 34, panel.x_label),
    ]
    for tick in panel.x.ticks:
        x, _ = panel.place(tick, 0)
        parts += [_line([(x, 0), (x, HEIGHT)], "#ddd", 1), _text(x, HEIGHT + 16, f"{tick:g}")]
    for tick in panel.y.ticks:
        _, y = panel.place(0, tick)
        parts += [_line([(0, y), (WIDTH, y)], "#ddd", 1), _text(-6, y + 4, f"{tick:g}", "end")]
    for index, (name, points) in enumerate(panel.lines.items()):
        colour = COLOURS[index % len(COLOURS)]
        y = LEGEND_TOP - TOP + index * LINE_HEIGHT
        # Wider by each equal line that will be drawn over it.
        width = 2 + 4 * list(panel.lines.values())[index + 1 :].count(points)
        parts.append(_line([panel.place(*point) for point in points], colour, width))
        parts += [_line([(0, y - 4), (16, y - 4)], colour), _text(22, y, name, "start")]
        for point in (point for point in points if point in panel.marks):
            x, y = panel.place(*point)
            parts.append(f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>')
            parts.append(_text(x - 6, y - 1, panel.marks[point], "end"))
    return parts


def write(path: Path, panels: list[Panel]) -> None:
    width = PANEL_WIDTH * len(panels)
    height = LEGEND_TOP + LINE_HEIGHT * max(len(panel.lines) for panel in panels)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"'
        ' font-family="sans-serif" font-size="11">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for index, panel in enumerate(panels):
        parts += [
            f'<g transform="translate({LEFT + index * PANEL_WIDTH} {TOP})">',
            *_draw(panel),
            "</g>",
        ]
    path.write_text("\n".join([*parts, "</svg>\n"]), encoding="utf-8")
