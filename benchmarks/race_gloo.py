"""The measurement of race.c for Gloo, through torch.distributed, with the same arguments and output."""

import mmap
import os
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
FEWEST_WARM_UPS, FEWEST_SAMPLES = 2, 5


class Lineup:
    """Ranks meet in shared memory, so that the network is idle when a call starts."""

    def __init__(self, path: str) -> None:
        with open(path, "r+b") as file:
            file.truncate(mmap.PAGESIZE)
            self.words = memoryview(mmap.mmap(file.fileno(), mmap.PAGESIZE)).cast("q")
        self.round = 0

    def largest(self, value: int, sleep: float = 0) -> int:
        self.round += 1
        values = SIZE * (1 + self.round % 2)
        self.words[values + RANK] = value
        self.words[RANK] = self.round
        while min(self.words[:SIZE]) < self.round:
            time.sleep(sleep) if sleep else os.sched_yield()
        return max(self.words[values : values + SIZE])


def permute(dst: torch.Tensor, src: torch.Tensor) -> None:
    for work in [dist.irecv(dst, (RANK - 1) % SIZE), dist.isend(src, (RANK + 1) % SIZE)]:
        work.wait()


def time_cell(lineup: Lineup, name: str, size: int, seconds: float) -> int:
    src_blocks = SIZE if name in ("reduce_scatter", "all_to_all") else 1
    dst_blocks = SIZE if name in ("all_gather", "all_to_all") else 1
    count = max(1, size // 4 // max(src_blocks, dst_blocks))
    src = torch.empty(count * src_blocks)
    dst = src if name == "all_reduce" else torch.empty(count * dst_blocks)  # Gloo's is in place
    calls: dict[str, Callable[[torch.Tensor, torch.Tensor], object]] = {
        "all_reduce": lambda dst, _: dist.all_reduce(dst),
        "all_gather": dist.all_gather_into_tensor,
        "reduce_scatter": dist.reduce_scatter_tensor,
        "all_to_all": dist.all_to_all_single,
        "permute": permute,
    }
    origins = torch.arange(SIZE).view(-1, 1) if dst_blocks > 1 else (RANK - 1) % SIZE
    samples: list[int] = []
    end = time.perf_counter() + seconds * 1.25
    while len(samples) < FEWEST_WARM_UPS + FEWEST_SAMPLES or not lineup.largest(time.perf_counter() > end):
        base = len(samples) % 1000
        src.fill_(base + RANK)
        lineup.largest(0)
        start = time.perf_counter_ns()
        calls[name](dst, src)
        samples.append(time.perf_counter_ns() - start)
        lineup.largest(0, sleep=1e-4)  # Gloo's threads may still be working for a peer
        wanted = base * SIZE + SIZE * (SIZE - 1) // 2 if "reduce" in name else base + origins
        if not (dst.view(dst_blocks, -1) == wanted).all():
            sys.exit(f"{name} of {count} elements is wrong on rank {RANK}")
    return lineup.largest(int(statistics.median(samples[FEWEST_WARM_UPS:])))


def main() -> None:
    # Gloo works in threads of its own, so pinning a rank to one core would hold it back.
    path, _, _, seconds, *cells = sys.argv[1:]
    dist.init_process_group("gloo", init_method=f"file://{path}.store", rank=RANK, world_size=SIZE)
    lineup = Lineup(path)
    for cell in cells:
        name, size = cell.split(":")
        nanoseconds = time_cell(lineup, name, int(size), float(seconds))
        if RANK == 0:
            print("cell", name, size, nanoseconds)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
