"""Trains a residual network, sharded over all processes. Nothing here is particular to Coterie.

coterie run -n 2 python examples/train_jax.py
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import NamedSharding, P

LAYERS, WIDTH, HIDDEN, BATCH, RATE = 4, 256, 1024, 64, 0.5

# How each layer's two matrices and the batch are cut. The compiler inserts the collectives.
SHARDINGS = {
    "data": (P(), P(), P("devices")),
    "full": (P("devices"), P("devices"), P("devices")),
    "tensor": (P(None, "devices"), P("devices"), P()),
}

Layers = list[tuple[jax.Array, jax.Array]]


def loss_of(layers: Layers, inputs: jax.Array) -> jax.Array:
    state = inputs
    for up, down in layers:
        state += jax.nn.relu(state @ up) @ down
    return jnp.mean((state - jnp.tanh(inputs[:, ::-1])) ** 2)


def train_step(layers: Layers, inputs: jax.Array) -> tuple[Layers, jax.Array]:
    loss, gradients = jax.value_and_grad(loss_of)(layers, inputs)
    return jax.tree.map(lambda weights, gradient: weights - RATE * gradient, layers, gradients), loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sharding", choices=SHARDINGS, default="tensor")
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()

    jax.distributed.initialize()
    mesh = jax.sharding.Mesh(jax.devices(), "devices")
    up, down, batch = (NamedSharding(mesh, spec) for spec in SHARDINGS[options.sharding])
    random = np.random.default_rng(0)

    def normal(rows: int, columns: int, scale: float, sharding: NamedSharding) -> jax.Array:
        values = scale * random.standard_normal((rows, columns), np.float32)
        return jax.make_array_from_callback(values.shape, sharding, values.__getitem__)

    layers = [(normal(WIDTH, HIDDEN, 0.05, up), normal(HIDDEN, WIDTH, 0.005, down)) for _ in range(LAYERS)]
    step = jax.jit(
        train_step, donate_argnums=0, out_shardings=([(up, down)] * LAYERS, NamedSharding(mesh, P()))
    )

    layers, loss = step(layers, normal(BATCH, WIDTH, 1, batch))
    first, start = float(loss), time.perf_counter()
    for _ in range(options.steps):
        layers, loss = step(layers, normal(BATCH, WIDTH, 1, batch))
    last, seconds = float(loss), time.perf_counter() - start
    if jax.process_index() == 0:
        print(f"loss {first:.4f} -> {last:.4f}, {1000 * seconds / options.steps:.2f} ms a step")


if __name__ == "__main__":
    main()
