"""Draws the race's leads as an SVG chart: a panel for each collective, and a line for each entrant."""

from collections.abc import Mapping
from html import escape
from math import ceil, floor, log2

from tables import Cell, size_name

PANEL, GAP, HEIGHT = 160, 16, 190
LEFT, TOP, BOTTOM = 44, 84, 60
INK, FAINT = "#1f2328", "#d8dee4"
FONT = f'font-family="sans-serif" font-size="12" fill="{INK}"'
STROKES = ('stroke="#0969da"', 'stroke="#cf6a00"', 'stroke="#6e7781" stroke-dasharray="4 3"')


def label(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def line(points: list[tuple[float, float]], style: str) -> str:
    return f'<polyline points="{" ".join(f"{x:.0f},{y:.1f}" for x, y in points)}" fill="none" {style}/>'


def draw(title: str, leads: Mapping[str, Mapping[Cell, float]]) -> str:
    """`leads` maps the names of up to three entrants to their lead in each cell."""
    cells = sorted({cell for own in leads.values() for cell in own})
    operations = list(dict.fromkeys(operation for operation, _ in cells))
    sizes = sorted({size for _, size in cells})
    powers = [log2(lead) for own in leads.values() for lead in own.values()]
    lowest, highest = min(floor(min(powers)), 0), max(ceil(max(powers)), 1)

    def height_of(lead: float) -> float:
        return TOP + HEIGHT * (highest - log2(lead)) / (highest - lowest)

    width = LEFT + max(len(operations), 4) * (PANEL + GAP)
    parts = [f'<rect width="{width}" height="100%" fill="white"/>', label(LEFT, 22, title, 'font-size="14"')]
    for index, (name, stroke) in enumerate(zip(leads, STROKES, strict=False)):
        key = LEFT + index * (PANEL + GAP)
        parts += [line([(key, 42), (key + 22, 42)], f'{stroke} stroke-width="2"'), label(key + 28, 46, name)]
    levels = [2.0**power for power in range(lowest, highest + 1)]
    parts += [
        label(LEFT - 6, height_of(level) + 4, f"{level:g}\u00d7", 'text-anchor="end"') for level in levels
    ]
    for index, operation in enumerate(operations):
        left = LEFT + index * (PANEL + GAP)
        places = {size: left + PANEL * (at + 0.5) / len(sizes) for at, size in enumerate(sizes)}
        parts.append(label(left + PANEL / 2, TOP - 10, operation.replace("_", "-"), 'text-anchor="middle"'))
        for level in levels:
            y = height_of(level)
            parts.append(line([(left, y), (left + PANEL, y)], f'stroke="{INK if level == 1 else FAINT}"'))
        for size, x in places.items():
            slant = f'text-anchor="end" transform="rotate(-50 {x:.0f} {TOP + HEIGHT + 12})"'
            parts.append(label(x, TOP + HEIGHT + 12, size_name(size), slant))
        for own, stroke in zip(leads.values(), STROKES, strict=False):
            points = [
                (x, height_of(own[operation, size])) for size, x in places.items() if (operation, size) in own
            ]
            parts.append(line(points, f'{stroke} stroke-width="2"'))
    head = f'width="{width}" height="{TOP + HEIGHT + BOTTOM}" {FONT}'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {head}>', *parts, "</svg>\n"])
