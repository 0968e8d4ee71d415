"""Draws groups of horizontal bars as SVG. Each group has a linear scale of its own, from zero.

The chart paints its own background: an image cannot know the colour of the page that shows it.
"""

from __future__ import annotations

from dataclasses import dataclass
from html import escape

WIDTH, MARGIN, BARS_LEFT, BAR_MAX, ROW, HEADING = 720, 20, 215, 365, 26, 44
INK, FAINT = "#1f2328", "#59636e"
COLOURS = {"belay": "#0969da", "rival": "#bc6c25", "floor": "#9aa4af"}


@dataclass
class Bar:
    label: str
    figure: float
    kind: str


@dataclass
class Panel:
    title: str
    is_rate: bool
    bars: list[Bar]


def show(figure: float, is_rate: bool) -> str:
    """Takes calls a second, or else nanoseconds."""
    return f"{figure:,.0f} a second" if is_rate else f"{figure / 1e3:,.{1 if figure < 1e5 else 0}f} µs"


def text(x: float, y: float, words: str, style: str = f'fill="{INK}"') -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def draw(panels: list[Panel]) -> str:
    shapes, y = [], 0
    for panel in panels:
        y += HEADING
        shapes.append(text(MARGIN, y - 10, panel.title, f'fill="{INK}" font-size="15" font-weight="bold"'))
        better = "longer is better" if panel.is_rate else "shorter is better"
        shapes.append(text(BARS_LEFT, y - 10, better, f'fill="{FAINT}"'))
        longest = max(bar.figure for bar in panel.bars)
        for bar in panel.bars:
            length = max(1.0, BAR_MAX * bar.figure / longest)
            shapes += [
                text(MARGIN, y + 14, bar.label),
                f'<rect x="{BARS_LEFT}" y="{y}" width="{length:.1f}" height="{ROW - 7}" fill="{COLOURS[bar.kind]}"/>',
                text(BARS_LEFT + length + 8, y + 14, show(bar.figure, panel.is_rate)),
            ]
            y += ROW
    height = y + MARGIN - 7
    spoken = " ".join(
        f"{panel.title}: {'; '.join(f'{bar.label}, {show(bar.figure, panel.is_rate)}' for bar in panel.bars)}."
        for panel in panels
    )
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
        ' role="img" font-family="Helvetica, Arial, sans-serif" font-size="13">',
        f"<title>{escape(spoken)}</title>",
        f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="8" fill="#f6f8fa" stroke="#d1d9e0"/>',
        *shapes,
        "</svg>\n",
    ])
