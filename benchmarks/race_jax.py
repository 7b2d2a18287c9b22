"""One rank of compare_jax.py. Prints its times, in seconds, as JSON.

Usage: race_jax.py psum|compile SECONDS, where SECONDS is spent on each cell.
"""

import json
import os
import runpy
import sys
from collections.abc import Callable
from functools import partial
from operator import truediv
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import jax
import jax.extend
import numpy as np
from jax import NamedSharding, P, lax

SIZES = {"4 B": 4, "4 KiB": 4 << 10, "1 MiB": 1 << 20, "16 MiB": 16 << 20}


def sharded(function: Callable[..., Any], mesh: Any) -> Any:
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=P("i"), out_specs=P("i"), check_vma=False))


def time_psum(mesh: Any, size: int, seconds: float) -> float:
    """Each result is the next input, so no call finds its input untouched, and the last proves them all."""
    psum = sharded(partial(lax.psum, axis_name="i"), mesh)
    block = np.ones(size // 4, np.float32)
    ones = jax.make_array_from_callback(
        (mesh.size * block.size,), NamedSharding(mesh, P("i")), lambda _: block
    )
    calls = 8 if size > 1 << 20 else 32
    times: list[float] = []
    warm, enough = False, False
    while not enough:
        x = ones
        for _ in range(calls):
            start = perf_counter()
            x = psum(x).block_until_ready()
            times.append(perf_counter() - start)
        assert all(
            (np.asarray(shard.data) == float(mesh.size) ** calls).all() for shard in x.addressable_shards
        )
        if not warm:
            warm, times = True, []
        votes = np.full(1, sum(times) > seconds, np.float32)
        enough = bool(
            psum(
                jax.make_array_from_callback((mesh.size,), ones.sharding, lambda _, own=votes: own)
            ).addressable_data(0)[0]
        )
    return median(times)


def programs(mesh: Any) -> dict[str, tuple[Any, ...]]:
    """Each is a jitted function and its arguments."""

    def shaped(*shape: int, spec: Any) -> Any:
        return jax.ShapeDtypeStruct(shape, np.float32, sharding=NamedSharding(mesh, spec))

    def permutes(x: Any) -> Any:
        for _ in range(64):
            x = lax.ppermute(lax.sin(x), "i", [(0, 1), (1, 0)])
        return x

    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/train_jax.py"))
    width, hidden, cut = example["WIDTH"], example["HIDDEN"], P("i")
    layers = [(shaped(width, hidden, spec=cut), shaped(hidden, width, spec=cut))] * example["LAYERS"]
    vector = shaped(1024, spec=cut)
    return {
        "no collective": (sharded(lax.sin, mesh), vector),
        "a psum and nothing else": (sharded(partial(lax.psum, axis_name="i"), mesh), vector),
        "64 sines and permutes": (sharded(permutes, mesh), vector),
        "the example's step": (
            jax.jit(example["train_step"]),
            layers,
            shaped(example["BATCH"], width, spec=cut),
        ),
    }


def time_compiles(function: Any, *arguments: Any, seconds: float) -> list[float]:
    """The time without the rewriting, and the median ratio of neighbouring compiles with it and without."""
    from coterie.jax._rewrite import rewrite

    times: dict[bool, list[float]] = {True: [], False: []}
    while sum(times[False]) < seconds:
        for rewritten in (True, False, False, True):
            jax.extend.xla.clear_hlo_module_transformation("coterie", platforms="cpu")
            if rewritten:
                transform = partial(rewrite, process_of={0: 0, 1: 0})
                jax.extend.xla.register_hlo_module_transformation(transform, name="coterie", platforms="cpu")
            jax.clear_caches()
            lowered = function.lower(*arguments)
            start = perf_counter()
            compiled = lowered.compile()
            times[rewritten].append(perf_counter() - start)
            text = compiled.as_text()
            assert ("channel_id" if rewritten else "coterie_") not in text
            del compiled
    return [median(times[False]), median(map(truediv, times[True], times[False]))]


def main(part: str, seconds: float) -> None:
    if os.environ["COTERIE_SIZE"] != "1":  # or JAX would use Gloo within the one process too
        jax.distributed.initialize()
    mesh = jax.sharding.Mesh(jax.devices(), "i")
    times: dict[str, Any]
    if part == "psum":
        times = {name: time_psum(mesh, size, seconds) for name, size in SIZES.items()}
    else:
        times = {name: time_compiles(*program, seconds=seconds) for name, program in programs(mesh).items()}
    from coterie.jax import collective_counts

    print(json.dumps({"times": times, "through_coterie": any(collective_counts().values())}))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
