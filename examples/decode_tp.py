"""Decodes greedily from a small transformer whose layers are split between the ranks, and prints its speed.

torchrun --nproc-per-node 2 examples/decode_tp.py [--backend gloo]

Each rank holds some of the heads, hidden units and vocabulary, so a token takes two all-reduces a layer and
one all-gather. The weights are random, and the same for any number of ranks.
"""

import argparse
import time
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import gelu, layer_norm, linear, scaled_dot_product_attention

LAYERS, WIDTH, HEAD_WIDTH, VOCABULARY, CONTEXT = 6, 256, 32, 4096, 128


def shard(group: dist.ProcessGroup, rows: int, columns: int, dim: int) -> Tensor:
    """This rank's part of a random matrix."""
    return (torch.randn(rows, columns) / columns**0.5).chunk(group.size(), dim)[group.rank()].clone()


class Layer:
    def __init__(self, group: dist.ProcessGroup) -> None:
        self.group = group
        self.query_key_value = torch.cat([shard(group, WIDTH, WIDTH, 0) for _ in range(3)])
        self.project = shard(group, WIDTH, WIDTH, 1)
        self.up = shard(group, 4 * WIDTH, WIDTH, 0)
        self.down = shard(group, WIDTH, 4 * WIDTH, 1)
        self.cache = torch.empty(2, 1, WIDTH // HEAD_WIDTH // group.size(), CONTEXT, HEAD_WIDTH)

    def summed(self, part: Tensor) -> Tensor:
        dist.all_reduce(part, group=self.group)
        return part

    def __call__(self, x: Tensor, position: int) -> Tensor:
        new = linear(layer_norm(x, [WIDTH]), self.query_key_value).view(3, 1, -1, 1, HEAD_WIDTH)
        self.cache[..., position : position + 1, :] = new[1:]
        keys, values = self.cache[..., : position + 1, :]
        x = x + self.summed(
            linear(scaled_dot_product_attention(new[0], keys, values).flatten(), self.project)
        )
        return x + self.summed(linear(gelu(linear(layer_norm(x, [WIDTH]), self.up)), self.down))


@torch.inference_mode()
def tokens(group: dist.ProcessGroup) -> Iterator[int]:
    """Yields tokens for ever, starting afresh whenever the context is full."""
    if (WIDTH // HEAD_WIDTH) % group.size():
        raise ValueError(f"{group.size()} ranks cannot share {WIDTH // HEAD_WIDTH} heads")
    torch.manual_seed(0)
    embedding, positions = torch.randn(VOCABULARY, WIDTH), torch.randn(CONTEXT, WIDTH)
    layers = [Layer(group) for _ in range(LAYERS)]
    head = shard(group, VOCABULARY, WIDTH, 0)
    logits = torch.empty(group.size(), len(head))
    token = 0
    while True:
        for position in range(CONTEXT):
            x = embedding[token] + positions[position]
            for layer in layers:
                x = layer(x, position)
            dist.all_gather(list(logits), linear(layer_norm(x, [WIDTH]), head), group=group)
            token = int(logits.argmax())
            yield token


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="coterie")
    parser.add_argument("--steps", type=int, default=512)
    options = parser.parse_args()

    dist.init_process_group(options.backend)
    decoding = tokens(dist.group.WORLD)
    text = [next(decoding)]
    start = time.perf_counter()
    text += (next(decoding) for _ in range(options.steps))
    speed = options.steps / (time.perf_counter() - start)
    if dist.get_rank() == 0:
        print(f"tokens {text[:8]}, {speed:,.0f} tokens/s")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
