"""Draws results as an SVG bar chart."""

import itertools
import math
from html import escape

from results import Result, fastest

WIDTH = 760
LEFT = 120  # of the bars
FULL = 400  # the length of the axis
BAR = 16
# There is no background, and each colour stands out from both white and near-black.
OURS, OTHER, THEIRS, INK = "#2f81f7", "#2a9d6f", "#c9691a", "#737b85"


def text(x: float, y: float, words: str, colour: str = INK, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{colour}"{attributes}>{escape(words)}</text>'


def vertical(x: float, top: float, bottom: float, attributes: str) -> str:
    return f'<path d="M{x:.0f} {top:.0f}V{bottom:.0f}" stroke="{INK}" {attributes}/>'


Bar = tuple[str, float | None, str]  # label, share of the roofline, colour


def bars_of(result: Result) -> list[Bar]:
    winner = fastest(result.trials)
    bars = [("chorus", result.share, OURS)]
    other = "--no-bf16-products" if result.bf16_by_default else "--bf16-products"
    if other in result.by_arithmetic:
        bars.append((f"chorus {other}", result.share_of(result.by_arithmetic[other]), OTHER))
    return [*bars, (winner.engine if winner else "peer", result.peer_share, THEIRS)]


def draw_bar(y: float, bar: Bar, peer_share: float | None, axis_percent: int) -> list[str]:
    label, share, colour = bar
    if share is None:
        return [text(LEFT + 6, y + 12, f"{label}: no figure", colour)]
    length = FULL * 100 * share / axis_percent
    lead = f", {share / peer_share:.1f}×" if peer_share and colour != THEIRS else ""
    return [
        f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="{BAR}" fill="{colour}"/>',
        text(LEFT + length + 6, y + 12, f"{label} {share:.0%}{lead}", colour),
    ]


def draw(results: list[Result], title: str) -> str:
    bold = ' font-weight="bold"'
    parts = [text(LEFT, 16, "Share of the fp32 roofline, and lead over the fastest peer")]
    longest = max(share or 0 for result in results for _, share, _ in bars_of(result))
    axis_percent = 25 * max(math.ceil(4 * longest), 4)
    y = 26
    for shape, group in itertools.groupby(results, lambda result: result.shape):
        parts.append(text(4, y + 16, shape, attributes=bold))
        y += 26
        for result in group:
            parts.append(text(LEFT - 10, y + 12, result.workload, attributes=' text-anchor="end"'))
            for bar in bars_of(result):
                parts += draw_bar(y, bar, result.peer_share, axis_percent)
                y += BAR + 2
            y += 10
    parts.append(vertical(LEFT, 46, y, 'opacity="0.6"'))
    parts.append(f'<path d="M{LEFT} {y}h{FULL}" stroke="{INK}" opacity="0.6"/>')
    for percent in range(0, axis_percent + 1, 25):
        x = LEFT + FULL * percent / axis_percent
        parts.append(vertical(x, y, y + 5, 'opacity="0.6"'))
        parts.append(text(x, y + 20, f"{percent}%", attributes=' text-anchor="middle"'))
    height = y + 28
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" role="img">'
    )
    return "\n".join([opening, f"<title>{escape(title)}</title>", *parts, "</svg>\n"])
