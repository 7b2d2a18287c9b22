"""Races Coterie against Gloo in one torchrun job, and prints Markdown."""

import argparse
import itertools
import runpy
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch
import torch.distributed as dist

from coterie.torch import symmetric_zeros
from race_gloo import FEWEST_SAMPLES, FEWEST_WARM_UPS, RANK, SIZE, Lineup
from tables import microseconds, size_name, table

BYTES = (4, 4 << 10, 1 << 20, 16 << 20)
EXAMPLES = Path(__file__).resolve().parents[1] / "examples"

Timings = Iterator[int]  # the nanoseconds of one call or step after another
Groups = dict[str, dist.ProcessGroup]


class Idle(dist.ProcessGroup):  # type: ignore[misc]
    """A backend that does nothing, to show what PyTorch itself takes."""

    def allreduce(self, tensors: object, opts: object) -> "Idle":
        return self

    def wait(self) -> None:
        pass


def all_reduces(lineup: Lineup, group: dist.ProcessGroup, tensor: torch.Tensor, queued: bool) -> Timings:
    for base in itertools.cycle(range(1000)):
        tensor.fill_(base + RANK)
        lineup.largest(0)
        start = time.perf_counter_ns()
        if queued:
            dist.all_reduce(tensor, group=group, async_op=True).wait()
        else:
            dist.all_reduce(tensor, group=group)
        elapsed = time.perf_counter_ns() - start
        lineup.largest(0)
        if not (tensor == base * SIZE + SIZE * (SIZE - 1) // 2).all() and not isinstance(group, Idle):
            sys.exit(f"the sum of {tensor.nbytes} bytes is wrong on rank {RANK}")
        yield elapsed


def timed(steps: Iterator[object]) -> Timings:
    while True:
        start = time.perf_counter_ns()
        next(steps)
        yield time.perf_counter_ns() - start


class Race:
    def __init__(self, lineup: Lineup, passes: int, seconds: float) -> None:
        self.lineup, self.passes, self.seconds = lineup, passes, seconds

    def one_pass(self, timings: Timings, summarise: Callable[[list[int]], float], seconds: float) -> int:
        samples = list(itertools.islice(timings, FEWEST_WARM_UPS + FEWEST_SAMPLES))
        end = time.perf_counter() + seconds
        while not self.lineup.largest(time.perf_counter() > end):
            samples.append(next(timings))
        return self.lineup.largest(int(summarise(samples[FEWEST_WARM_UPS:])))

    def run(
        self, entrants: list[Timings], summarise: Callable[[list[int]], float] = median, stretch: int = 1
    ) -> list[tuple[int, ...]]:
        """Each entrant's time in each pass."""
        seconds = self.seconds * stretch
        rounds = [[self.one_pass(each, summarise, seconds) for each in entrants] for _ in range(self.passes)]
        return list(zip(*rounds, strict=True))


def lead(theirs: tuple[int, ...], ours: tuple[int, ...]) -> str:
    each = [slow / quick for slow, quick in zip(theirs, ours, strict=True)]
    return f"{median(theirs) / median(ours):.1f} ({min(each):.1f} to {max(each):.1f})"


def race_all_reduce(race: Race, groups: Groups, queued: bool) -> str:
    rows = []
    for size in BYTES:
        places = [(group, torch.empty(size // 4)) for group in groups.values()]
        places.append((groups["coterie"], symmetric_zeros(size // 4)))
        places.append((Idle(RANK, SIZE), torch.empty(size // 4)))
        gloo, ours, symmetric, idle = race.run([all_reduces(race.lineup, *each, queued) for each in places])
        times = [microseconds(median(each)) for each in (gloo, ours, symmetric, idle)]
        rows.append([size_name(size), *times, lead(gloo, ours), lead(gloo, symmetric)])
    title = "`async_op` and `wait`, µs" if queued else "`dist.all_reduce`, µs"
    return table([title, "Gloo", "Coterie", "symmetric", "no backend", "Lead", "Lead, symmetric"], rows)


def race_examples(race: Race, groups: Groups) -> str:
    training, decoding = (runpy.run_path(str(EXAMPLES / name)) for name in ("train_ddp.py", "decode_tp.py"))
    rows = []
    for title, steps, units in (
        ("DDP training, samples/s", training["steps"], training["BATCH"] * SIZE),
        ("tensor-parallel decoding, tokens/s", decoding["tokens"], 1),
    ):
        gloo, ours = race.run([timed(steps(group)) for group in groups.values()], fmean, stretch=5)
        rows.append(
            [title, *(f"{units * 1e9 / median(each):,.0f}" for each in (gloo, ours)), lead(gloo, ours)]
        )
    return table(["Example", "Gloo", "Coterie", "Lead"], rows)


def main() -> None:
    suites: dict[str, Callable[[Race, Groups], str]] = {
        "blocking": lambda race, groups: race_all_reduce(race, groups, queued=False),
        "async": lambda race, groups: race_all_reduce(race, groups, queued=True),
        "examples": race_examples,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=suites, default=list(suites))
    parser.add_argument("--passes", type=int, default=7, help="in which the entrants alternate")
    parser.add_argument(
        "--seconds", type=float, default=0.1, help="for an entrant's pass; five times for examples"
    )
    options = parser.parse_args()

    dist.init_process_group("coterie")
    groups = {"gloo": dist.new_group(backend="gloo"), "coterie": dist.group.WORLD}
    with tempfile.NamedTemporaryFile() as file:
        path: list[Any] = [file.name]
        dist.broadcast_object_list(path)
        race = Race(Lineup(path[0]), options.passes, options.seconds)
        dist.barrier()
    for name in options.suites:
        report = suites[name](race, groups)
        if RANK == 0:
            print(f"PyTorch {torch.__version__}\n\n{report}\n", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
