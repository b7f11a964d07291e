"""SVG line charts and point-range charts, sized for a phone screen or one column of a paper."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup
from rich.cells import cell_len, set_cell_size

from maltu.reports.templates import get_template

SERIES_COLOURS = ["#2f6fd0", "#c2570c", "#14805e", "#c2378f", "#5b6575", "#7a4fd0", "#8a7200"]
# These distinguish series in greyscale print, and when there are more series than colours.
SERIES_DASH_PATTERNS = ["none", "7 3", "2 3", "9 3 2 3"]
# The edges of the plot area of a line chart, and of a range chart, in SVG pixels.
PLOT_LEFT, PLOT_RIGHT, PLOT_TOP, PLOT_BOTTOM = 48, 330, 8, 178
RANGE_LEFT, RANGE_RIGHT = 20, 340
# Maximum text widths, in terminal columns: a Hangul syllable takes two.
MAX_TITLE_WIDTH, MAX_LEGEND_WIDTH, MAX_RANGE_CAPTION_WIDTH = 48, 46, 52


@dataclass
class LinearScale:
    """A linear map from the data range `low`..`high` to the pixel range `start`..`end`."""

    low: float
    high: float
    start: int
    end: int
    ticks: dict[float, str]

    def to_pixels(self, values: Any) -> Any:
        """Convert `values`, a number or a sequence of numbers, to pixel coordinates."""
        values = np.asarray(values)
        is_degenerate = self.high <= self.low
        fractions = values * 0 if is_degenerate else (values - self.low) / (self.high - self.low)
        return (self.start + (self.end - self.start) * fractions).round(1).tolist()

    @property
    def pixel_ticks(self) -> dict[float, str]:
        """The tick labels, by pixel coordinate."""
        return {self.to_pixels(value): label for value, label in self.ticks.items()}


@dataclass
class Axis:
    """The title, ticks and range of a chart axis.

    Attributes:
        title: The axis title, which may be empty.
        tick_format: The format string of automatic tick labels.
        ticks: Tick labels by value. By default, round numbers that span the range.
        minimum: A value that the range includes even if the data is all above it.
        maximum: A value that the range includes even if the data is all below it.
    """

    title: str
    tick_format: str = "{:g}"
    ticks: dict[float, str] | None = None
    minimum: float | None = None
    maximum: float | None = None

    def fit_scale(self, values: list[float], start: int, end: int) -> LinearScale:
        """Return the scale that fits `values` and the ticks between pixels `start` and `end`."""
        values = [*values, *(bound for bound in (self.minimum, self.maximum) if bound is not None)]
        ticks = self.ticks or {
            value: self.tick_format.format(value) for value in _choose_tick_values(values)
        }
        return LinearScale(min(*values, *ticks), max(*values, *ticks), start, end, ticks)


@dataclass
class LineSeries:
    """The points `x`, `y` of a line, with optional interval bounds `low` and `high` for each.

    A series with an empty `name` has no legend entry. One that `is_faint` is drawn as background.
    `style_index` selects its colour and dashes, which by default follow its index in the chart.
    """

    name: str
    x: Sequence[float]
    y: Sequence[float]
    low: Sequence[float] = ()
    high: Sequence[float] = ()
    is_faint: bool = False
    style_index: int | None = None


@dataclass
class PointRange:
    """One row of a range chart: `value` and its interval from `low` to `high`.

    `name`, which may have two lines, is shown on the left, and `text` on the right.
    """

    name: str
    value: float
    low: float
    high: float
    text: str


def render_line_chart(
    title: str, lines: list[LineSeries], x_axis: Axis, y_axis: Axis, steps: bool = False
) -> Markup:
    """Render an SVG line chart.

    Args:
        title: The chart title, which may be empty.
        lines: The series to draw.
        x_axis: The horizontal axis.
        y_axis: The vertical axis.
        steps: The points are the corners of steps. They get no markers, and their intervals are one
            shaded band instead of error bars.
    """
    x_values = [value for line in lines for value in line.x]
    y_values = [value for line in lines for value in (*line.y, *line.low, *line.high)]
    x_scale = x_axis.fit_scale(x_values, PLOT_LEFT, PLOT_RIGHT)
    y_scale = y_axis.fit_scale(y_values, PLOT_BOTTOM, PLOT_TOP)

    def convert_to_points(x: Sequence[float], y: Sequence[float]) -> list[tuple[float, float]]:
        return list(zip(x_scale.to_pixels(x), y_scale.to_pixels(y), strict=False))

    pixel_lines = []
    for index, line in enumerate(lines):
        has_error_bars = bool(line.low) and not steps
        pixel_lines.append(
            {
                "name": _truncate_to_width(line.name, MAX_LEGEND_WIDTH),
                **_get_line_style(index if line.style_index is None else line.style_index),
                # A small horizontal offset keeps the error bars of different series apart.
                "x_offset": min(3, 16 / len(lines)) * index if has_error_bars else 0,
                "is_faint": line.is_faint,
                "points": convert_to_points(line.x, line.y),
                "low": convert_to_points(line.x, line.low),
                "high": convert_to_points(line.x, line.high),
            }
        )
    return _render_svg(
        "lines.svg",
        title,
        lines=pixel_lines,
        steps=steps,
        x_axis=x_axis,
        y_axis=y_axis,
        x_ticks=x_scale.pixel_ticks,
        y_ticks=y_scale.pixel_ticks,
        left=PLOT_LEFT,
        right=PLOT_RIGHT,
        top=PLOT_TOP,
        bottom=PLOT_BOTTOM,
    )


def render_range_chart(title: str, ranges: list[PointRange], axis: Axis) -> Markup:
    """Render an SVG chart called `title`, with each of `ranges` as a row on a horizontal `axis`."""
    bounds = [bound for point in ranges for bound in (point.low, point.high)]
    scale = axis.fit_scale(bounds, RANGE_LEFT, RANGE_RIGHT)
    rows = []
    for point in ranges:
        name_width = MAX_RANGE_CAPTION_WIDTH - len(point.text)
        name_lines = [_truncate_to_width(line, name_width) for line in point.name.split("\n", 1)]
        low, value, high = scale.to_pixels([point.low, point.value, point.high])
        rows.append((name_lines, point.text, low, value, high))
    return _render_svg(
        "ranges.svg", title, rows=rows, ticks=scale.pixel_ticks, zero=scale.to_pixels(0), axis=axis
    )


def to_standalone_svg(chart: str) -> str:
    """Add the XML namespace to `chart`. An `.svg` file requires it, but inline SVG does not."""
    return str(chart).replace("<svg", '<svg xmlns="http://www.w3.org/2000/svg"', 1) + "\n"


def _render_svg(template_name: str, title: str, **context: Any) -> Markup:
    title = _truncate_to_width(title, MAX_TITLE_WIDTH)
    return Markup(get_template(template_name).render(title=title, **context).strip())


def _get_line_style(style_index: int) -> dict[str, str]:
    return {
        "colour": SERIES_COLOURS[style_index % len(SERIES_COLOURS)],
        "dash_pattern": SERIES_DASH_PATTERNS[style_index % len(SERIES_DASH_PATTERNS)],
    }


def _truncate_to_width(text: str, max_width: int) -> str:
    """Shorten `text`, with an ellipsis, to at most `max_width` terminal columns."""
    return text if cell_len(text) <= max_width else set_cell_size(text, max_width - 1) + "…"


def _choose_tick_values(values: list[float]) -> list[float]:
    """Return about five ticks that span `values`, spaced by 1, 2 or 5 times a power of ten."""
    low, high = min(values), max(values)
    min_step = max(high - low, 0.04) / 5
    magnitude = 10 ** math.floor(math.log10(min_step))
    candidate_steps = (magnitude * factor for factor in (1, 2, 5, 10))
    step = next(candidate for candidate in candidate_steps if candidate >= min_step * 0.999)
    first_index = math.floor(low / step + 1e-9)
    last_index = max(math.ceil(high / step - 1e-9), first_index + 1)
    return [round(index * step, 12) for index in range(first_index, last_index + 1)]
