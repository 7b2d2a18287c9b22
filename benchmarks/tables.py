"""Turns the race's times into Markdown."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean

Cell = tuple[str, int]  # an operation, and the bytes in the larger of its input and output
Times = Mapping[Cell, float]  # nanoseconds


def size_name(size: int) -> str:
    for unit, scale in (("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size % scale == 0:
            return f"{size // scale} {unit}"
    return f"{size:,} B"


def microseconds(nanoseconds: float) -> str:
    value = nanoseconds / 1000
    return f"{value:,.{3 if value < 1 else 2 if value < 10 else 1 if value < 100 else 0}f}"


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]

    def line(row: Sequence[str]) -> str:
        rest = (text.rjust(width) for text, width in zip(row[1:], widths[1:], strict=True))
        return f"| {' | '.join([row[0].ljust(widths[0]), *rest])} |"

    return "\n".join(map(line, [head, rule, *rows]))


def leads(ours: Times, peers: Sequence[Times]) -> dict[Cell, float]:
    """In each cell, the fastest peer's time over ours."""
    return {cell: min(peer[cell] for peer in peers) / time for cell, time in ours.items()}


def lead_summary(title: str, lead: Mapping[Cell, float]) -> str:
    operation, size = min(lead, key=lead.__getitem__)
    return (
        f"**{title}: lead {geometric_mean(lead.values()):.2f}x** over {len(lead)} cells; "
        f"the worst is {operation} of {size_name(size)}, {lead[operation, size]:.2f}x."
    )


def by_size(corner: str, cells: Mapping[Cell, str]) -> str:
    operations = list(dict.fromkeys(operation for operation, _ in cells))
    sizes = sorted({size for _, size in cells})
    rows = [
        [size_name(size), *(cells.get((operation, size), "") for operation in operations)] for size in sizes
    ]
    return table([corner, *operations], rows)


def ratios(corner: str, times: Times, base: Times) -> str:
    return by_size(corner, {cell: f"{time / base[cell]:.2f}" for cell, time in times.items()})


def times_alone(title: str, times: Times) -> str:
    """The first operation's variants, such as all_reduce_f16, are also set against it."""
    first = min(times)[0]
    texts = {
        (operation, size): microseconds(time)
        + (
            f" ({time / times[first, size]:.2f}x)"
            if operation.startswith(f"{first}_") and (first, size) in times
            else ""
        )
        for (operation, size), time in times.items()
    }
    return by_size(f"{title}, µs", texts)


def report(
    ours: Mapping[str, Times], peers: Mapping[str, Times], floors: Mapping[str, Times] | None = None
) -> str:
    """Tables for one suite. Each argument maps an entrant's title to its times."""
    floors = floors or {}
    everyone = {**ours, **floors, **peers}
    if not (ours and (peers or floors)):
        return "\n\n".join(times_alone(title, times) for title, times in everyone.items())
    cells = sorted(next(iter(ours.values())))
    rows = [
        [operation, size_name(size), *(microseconds(times[operation, size]) for times in everyone.values())]
        for operation, size in cells
    ]
    parts = [table(["Time, µs", "Size", *everyone], rows)]
    for title, times in ours.items():
        parts += [ratios("Over the floor", times, floor) for floor in floors.values()]
        if peers:
            lead = leads(times, list(peers.values()))
            parts.append(by_size("Lead", {cell: f"{value:.2f}" for cell, value in lead.items()}))
            parts.append(lead_summary(title, lead))
    parts += [
        lead_summary(title, leads(times, list(peers.values()))) for title, times in floors.items() if peers
    ]
    return "\n\n".join(parts)
