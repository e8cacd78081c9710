"""Draws the speed-ups as an SVG: bars from 1x, on a logarithmic axis."""

import math
from typing import Any

from .report import DEFAULT, ON_GLOO, ON_MPI

_COLOURS = {DEFAULT: "#2166ac", ON_GLOO: "#92c5de", ON_MPI: "#e08214"}
_WIDTH, _LEFT, _RIGHT, _TOP, _BAR, _GAP = 720, 140, 660, 70, 12, 8


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{text}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def svg(ratios: dict[str, Any]) -> str:
    series = ratios["speedups"]
    rows = {name: {k: by[name] for k, by in series.items()} for name in ratios["fastest"]}
    rows["geometric mean"] = ratios["means"]
    powers = [math.log2(value) for row in rows.values() for value in row.values()]
    low, high = math.floor(min(0, *powers)), math.ceil(max(1, *powers))
    pitch = len(series) * _BAR + _GAP
    bottom = _TOP + len(rows) * pitch

    def x_of(ratio: float) -> float:
        return _LEFT + (math.log2(ratio) - low) / (high - low) * (_RIGHT - _LEFT)

    bold = 'font-weight="bold"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{bottom + 30}" '
        'font-family="sans-serif" font-size="12">',
        _box(0, 0, _WIDTH, bottom + 30, "white"),
        _text(_LEFT, 24, "treecomm's speed-up over the fastest recipe or peer on Gloo", bold),
    ]
    for i, label in enumerate(series):
        parts.append(_box(_LEFT + 200 * i, 38, _BAR, _BAR, _COLOURS[label]))
        parts.append(_text(_LEFT + 200 * i + 18, 48, label.replace("`", "")))
    for tick in (2.0**power for power in range(low, high + 1)):
        colour = "#333" if tick == 1 else "#ddd"
        parts.append(_box(x_of(tick) - 0.5, _TOP - _GAP, 1, bottom - _TOP + _GAP, colour))
        parts.append(_text(x_of(tick), bottom + 16, f"{tick:.3g}x", 'text-anchor="middle"'))
    for i, (name, row) in enumerate(rows.items()):
        top, weight = _TOP + i * pitch, bold if row is ratios["means"] else ""
        parts.append(_text(_LEFT - 10, top + pitch / 2, name, f'text-anchor="end" {weight}'))
        for j, (label, ratio) in enumerate(row.items()):
            start, end = sorted((x_of(1), x_of(ratio)))
            parts.append(_box(start, top + j * _BAR, end - start, _BAR - 1, _COLOURS[label]))
            style = f'font-size="11" {weight}'
            parts.append(_text(end + 4, top + j * _BAR + 10, f"{ratio:.1f}x", style))
    return "\n".join([*parts, "</svg>\n"])
