"""Keeps apart the times that were taken with the two cores near each other and far apart.

A hypervisor may move two pinned CPUs in and out of one last-level cache at any moment, which changes small
calls by a factor of two or more. Times from different placements must not be compared.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf, sqrt
from statistics import median

from tables import Cell, Times

DISTINCT = 1.8  # placements differ by at least this factor


@dataclass(frozen=True)
class Sample:
    cell: Cell
    time: float
    distances: tuple[float, float]  # nanoseconds for a cache line to change cores, before and after


def medians(samples: Mapping[str, Sequence[Sample]]) -> dict[str, Times]:
    """Each entrant's median, in the cells for which all entrants have a sample."""
    common = set.intersection(*({sample.cell for sample in own} for own in samples.values()))
    return {
        entrant: {
            cell: median(sample.time for sample in own if sample.cell == cell) for cell in sorted(common)
        }
        for entrant, own in samples.items()
    }


def by_placement(samples: Mapping[str, Sequence[Sample]]) -> dict[str, dict[str, Times]]:
    """Maps words that describe each placement to the entrants' times in it."""
    distances = sorted(each for own in samples.values() for sample in own for each in sample.distances)
    if not distances:
        return {}
    near, far = distances[len(distances) // 100], distances[-1 - len(distances) // 100]
    if far <= near * DISTINCT:
        return {f", cores {median(distances):.0f} ns apart" if far else "": medians(samples)}
    placements = {}
    for least, most in ((0, sqrt(near * far)), (sqrt(near * far), inf)):
        times = medians(
            {
                entrant: [sample for sample in own if all(least <= each < most for each in sample.distances)]
                for entrant, own in samples.items()
            }
        )
        if all(times.values()):
            typical = median(each for each in distances if least <= each < most)
            placements[f", cores {typical:.0f} ns apart"] = times
    return placements
