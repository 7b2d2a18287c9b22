"""Counts what a rank reads and moves in one call, for 2 to 256 ranks, and prints it as Markdown."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import tables
from entrants import ROOT, output_of

RANKS = (2, 4, 16, 64, 256)
SMALL, LARGE = (8, 1 << 10), 1 << 20


@dataclass(frozen=True)
class Traffic:
    most_lines: int
    mean_lines: float
    most_bytes: int


def count(build: Path, ranks: int, memory: str, sizes: tuple[int, ...]) -> dict[tables.Cell, Traffic]:
    rows = map(str.split, output_of([build / "bin/traffic", ranks, memory, *sizes]).splitlines())
    return {
        (row[0], int(row[1])): Traffic(int(row[2]), float(row[3]), int(row[4]))
        for row in rows
        if row[0][0] != "["
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    build = parser.parse_args().build
    head = [f"{ranks} ranks" for ranks in RANKS]

    runs = [count(build, ranks, "malloc", SMALL) for ranks in RANKS]
    rows = [
        [
            f"{cell[0]}, {tables.size_name(cell[1])}",
            *(f"{run[cell].most_lines} / {run[cell].mean_lines:.0f}" for run in runs),
        ]
        for cell in runs[0]
    ]
    print(tables.table(["Lines read: busiest rank / mean", *head], rows))

    for memory in ("malloc", "symmetric"):
        runs = [count(build, ranks, memory, (LARGE,)) for ranks in RANKS]
        rows = [
            [
                cell[0],
                *(
                    f"{run[cell].most_lines * 64 / LARGE:.2f} / {run[cell].most_bytes / LARGE:.2f}"
                    for run in runs
                ),
            ]
            for cell in runs[0]
        ]
        print(f"\n{tables.table([f'1 MiB, {memory}: MiB read / moved', *head], rows)}")


if __name__ == "__main__":
    main()
