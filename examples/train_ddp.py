"""Trains a small network with DistributedDataParallel, and prints its speed.

torchrun --nproc-per-node 2 examples/train_ddp.py [--backend gloo]
"""

import argparse
import time
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

BATCH, FEATURES, WIDTH, CLASSES = 32, 256, 1024, 10


def steps(group: dist.ProcessGroup) -> Iterator[float]:
    """Learns the labels of a random linear teacher. Yields this rank's loss at each step."""
    torch.manual_seed(0)
    teacher = torch.randn(FEATURES, CLASSES)
    layers = (nn.Linear(FEATURES, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU())
    model = DistributedDataParallel(nn.Sequential(*layers, nn.Linear(WIDTH, CLASSES)), process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    random = torch.Generator().manual_seed(1 + group.rank())
    while True:
        inputs = torch.randn(BATCH, FEATURES, generator=random)
        loss = nn.functional.cross_entropy(model(inputs), (inputs @ teacher).argmax(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="coterie")
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()

    dist.init_process_group(options.backend)
    training = steps(dist.group.WORLD)
    losses = [next(training)]
    start = time.perf_counter()
    losses += (next(training) for _ in range(options.steps))
    speed = options.steps * BATCH * dist.get_world_size() / (time.perf_counter() - start)
    if dist.get_rank() == 0:
        print(f"loss {losses[0]:.4f} -> {losses[-1]:.4f}, {speed:,.0f} samples/s")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
