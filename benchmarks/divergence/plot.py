"""The three panels of the results."""

from benchmarks.svg_plot import Panel, Point, linear_axis, logarithmic_axis


def _staircase(values: list[float], total: int, end: float) -> list[Point]:
    """The percentage of `total` at or below each value."""
    points: list[Point] = [(0, 0)]
    for count, value in enumerate(sorted(values), 1):
        points += [(value, points[-1][1]), (value, 100 * count / total)]
    return [*points, (end, points[-1][1])]


def divergence_panel(positions: dict[str, list[int]], prompt_count: int, token_count: int) -> Panel:
    lines = {
        name: _staircase(list(values), prompt_count, token_count)
        for name, values in positions.items()
    }
    title = "Prompts diverged across configurations, %"
    return Panel(title, "Tokens generated", linear_axis(token_count), linear_axis(100), lines)


def margin_panel(margins: dict[str, list[float]]) -> Panel:
    x = logarithmic_axis([value for values in margins.values() for value in values])
    lines = {
        name: _staircase(values, len(values), x.ticks[-1])
        for name, values in margins.items()
        if values
    }
    return Panel(
        "First flips within a margin, %",
        "FP32's best logit less its second",
        x,
        linear_axis(100),
        lines,
    )


def layer_panel(errors: dict[str, list[float]]) -> Panel:
    x = linear_axis(max(map(len, errors.values())))
    y = logarithmic_axis([value for values in errors.values() for value in values])
    lines: dict[str, list[Point]] = {
        name: list(enumerate(values, 1)) for name, values in errors.items()
    }
    return Panel("Relative error of the residual against FP32", "Layer", x, y, lines)
