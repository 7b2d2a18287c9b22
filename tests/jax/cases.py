"""A program of many cases, each compared with NumPy. Runs on every rank, and prints a line of JSON for each.

Usage: cases.py GROUP... The job has four devices or more.
"""

import json
import sys
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import NamedSharding, P, lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from coterie.jax import collective_counts

jax.config.update("jax_enable_x64", True)
jax.distributed.initialize()
DEVICES = np.array(jax.devices())
N = len(DEVICES)
LINE = Mesh(DEVICES, "i")
GRID = Mesh(DEVICES.reshape(2, -1), ("i", "j"))
CASES = []


def case(group, *kinds, name=None):
    """`kinds` are the collectives that must have gone through Coterie; one with a count, that many times."""

    def add(function):
        CASES.append((group, name or function.__name__, kinds, function))
        return function

    return add


def numbers(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(dtype)


def place(array, mesh, spec):
    return jax.make_array_from_callback(
        array.shape, NamedSharding(mesh, spec), array.__getitem__, array.dtype
    )


def check(actual, expected):
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        wanted = np.asarray(wanted)
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), (got.aval, wanted.dtype, wanted.shape)
        assert got.addressable_shards
        for shard in got.addressable_shards:
            wide = np.complex128 if wanted.dtype.kind in "Vfc" else wanted.dtype
            np.testing.assert_array_equal(
                np.asarray(shard.data).astype(wide), wanted[shard.index].astype(wide)
            )


def on_each(function, *arrays, mesh=LINE):
    """Gives each device its element of the arrays, whose first dimensions are the mesh's."""
    spec, own = P(*mesh.axis_names), (0,) * mesh.devices.ndim

    def body(*blocks):
        return jax.tree.map(
            lambda result: jnp.expand_dims(result, range(len(own))), function(*[b[own] for b in blocks])
        )

    mapped = jax.shard_map(body, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    return jax.jit(mapped)(*[place(array, mesh, spec) for array in arrays])


def spread(result, count=N):
    return np.stack([result] * count)


def ring(count=N):
    return [(rank, (rank + 1) % count) for rank in range(count)]


def summed(x):
    return spread(x.sum(0, x.dtype), len(x))


def basic_collectives(x, axis="i"):
    return (
        lax.psum(x, axis),
        lax.all_gather(x, axis),
        lax.psum_scatter(x, axis),
        lax.all_to_all(x, axis, 0, 0),
        lax.ppermute(x, axis, ring(len(x))),
    )


def basic_results(x):
    return summed(x), spread(x, len(x)), x.sum(0), x.swapaxes(0, 1), np.roll(x, 1, 0)


BASIC = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "permute")


def ragged_plan(slices_per_peer=1, index_type=np.int32):
    """Offsets and sizes for each device, with gaps between the slices that it receives."""
    count = N * slices_per_peer
    sizes = np.random.default_rng(1).integers(0, 4, (N, count))

    def exchanged(table):
        return table.reshape(N, N, -1).swapaxes(0, 1).reshape(N, count)

    received = exchanged(sizes)
    landings = np.cumsum(received + 1, 1) - received
    plan = np.cumsum(sizes, 1) - sizes, sizes, exchanged(landings), received
    return [table.astype(index_type) for table in plan]


def ragged_result(x, output, plan):
    result = output.copy()
    for (sender, entry), size in np.ndenumerate(plan[1]):
        start, landing = plan[0][sender, entry], plan[2][sender, entry]
        result[entry * N // plan[1].shape[1], landing : landing + size] = x[sender, start : start + size]
    return result


ragged_all_to_all = partial(lax.ragged_all_to_all, axis_name="i")


def in_dtype(dtype):
    """The values are small enough for sums to be exact before their last rounding."""
    dtype = np.dtype(dtype)
    is_complex, is_exact = dtype.kind == "c", not jnp.issubdtype(dtype, jnp.inexact)
    values = np.random.default_rng(2).integers(-3, 4, (2, N, N, 3))
    if dtype.name == "float8_e8m0fnu":
        values = 2.0**values
    x = (values[0] + 1j * values[1] if is_complex else values[0]).astype(dtype)
    wide = x.astype(dtype if dtype.kind in "iuc" else np.int64 if is_exact else np.float64)
    total = wide.sum(0).astype(np.int32 if dtype.kind == "b" else dtype)
    rows, blank, plan = x.reshape(N, -1, 1), np.ones((N, 4 * N + 1, 1), dtype), ragged_plan()

    def body(x, rows, blank, *plan):
        results = {
            "psum": lax.psum(x, "i"),
            "pmax": lax.pmax(x, "i"),
            "pmin": lax.pmin(x, "i"),
            "all_gather": lax.all_gather(x, "i"),
            "all_to_all": lax.all_to_all(x, "i", 0, 0),
            "ppermute": lax.ppermute(x, "i", ring()),
            "ragged": ragged_all_to_all(rows, blank, *plan),
        }
        if dtype.kind != "b":
            results["psum_scatter"] = lax.psum_scatter(x, "i")
        if has_mean:
            results["pmean"] = lax.pmean(x, "i")
        return results

    expected = {
        "psum": spread(total),
        "pmax": spread(wide.max(0).astype(dtype)),
        "pmin": spread(wide.min(0).astype(dtype)),
        "all_gather": spread(x),
        "all_to_all": x.swapaxes(0, 1),
        "ppermute": np.roll(x, 1, 0),
        "ragged": ragged_result(rows, blank, plan),
    }
    if dtype.kind != "b":
        expected["psum_scatter"] = total
    has_mean = not is_exact or dtype.kind != "V"  # JAX cannot divide integers of less than a byte
    if has_mean:
        mean_type = jax.eval_shape(lambda total: total / N, total).dtype
        divisor = float(np.array(N).astype(mean_type).real)
        expected["pmean"] = spread(
            (total.astype(np.complex128 if is_complex else np.float64) / divisor).astype(mean_type)
        )
    check(on_each(body, x, rows, blank, *plan), expected)


DTYPES = """bool int2 int4 int8 int16 int32 int64 uint2 uint4 uint8 uint16 uint32 uint64 float4_e2m1fn
float8_e3m4 float8_e4m3 float8_e4m3b11fnuz float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
float8_e8m0fnu bfloat16 float16 float32 float64 complex64 complex128"""
for name in DTYPES.split():
    kinds = {*BASIC, "ragged_all_to_all"} - ({"reduce_scatter"} if name == "bool" else set())
    case("dtypes", *kinds, name=name)(partial(in_dtype, getattr(jnp, name)))


@case("programs", *BASIC)
def large_arrays():
    x = numbers(N, N, 40_001)
    check(on_each(basic_collectives, x), basic_results(x))


@case("programs", *BASIC)
def inner_dimensions():
    x = numbers(N, 3, 2 * N, 5)

    def body(x):
        return (
            lax.psum(x.T, "i"),
            lax.all_gather(x, "i", axis=2, tiled=True),
            lax.psum_scatter(x, "i", scatter_dimension=1, tiled=True),
            lax.all_to_all(x, "i", 1, 2, tiled=True),
            lax.ppermute(x.T, "i", ring()),
        )

    transposed, joined = x.transpose(0, 3, 2, 1), np.concatenate(x, 2)
    expected = (
        summed(transposed),
        spread(joined),
        np.stack(np.split(x.sum(0), N, 1)),
        np.stack(np.split(joined, N, 1)),
        np.roll(transposed, 1, 0),
    )
    check(on_each(body, x), expected)


@case("programs")
def empty_arrays():
    x = numbers(N, N, 0)
    check(on_each(basic_collectives, x), basic_results(x))


@case("programs", "all_reduce")
def nan_wins():
    x = numbers(N, 2)
    x[1, 0] = np.nan
    z = x * (1 + 1j)
    results = on_each(lambda x, z: (lax.pmax(x, "i"), lax.pmin(x, "i"), lax.pmax(z, "i")), x, z)
    check(results, [spread(each) for each in (x.max(0), x.min(0), z.max(0))])


@case("programs", "permute")
def permute_gives_zeros_where_nobody_sends():
    x = numbers(N, 5)
    expected = np.zeros_like(x)
    expected[[0, 2, 3]] = x[[2, 0, 3]]
    check(on_each(lambda x: lax.ppermute(x, "i", [(0, 2), (2, 0), (3, 3)]), x), expected)


@case("programs", "all_reduce", "all_gather")
def groups_by_index():
    x, groups, halves = (
        numbers(N, 3),
        [[2], [rank for rank in range(N) if rank != 2]],
        [list(range(N))[::-2], list(range(0, N, 2))],
    )
    sums, gathered = np.empty_like(x), np.empty((N, N // 2, 3), x.dtype)
    for group, half in zip(groups, halves, strict=True):
        sums[group], gathered[half] = x[group].sum(0), x[half]

    def body(x):
        return lax.psum(x, "i", axis_index_groups=groups), lax.all_gather(x, "i", axis_index_groups=halves)

    check(on_each(body, x), (sums, gathered))


@case("programs", "all_reduce")
def merged_all_reduces():
    arrays = [numbers(N, size, seed=size) for size in (1, 7, 3000, 2000, 9000, 5, 2)] + [
        numbers(N, 3, dtype=np.int8)
    ]
    check(on_each(lambda *arrays: lax.psum(arrays, "i"), *arrays), [summed(x) for x in arrays])


@case("programs", ("ragged_all_to_all", 2))
def ragged_with_several_slices_for_each_peer():
    x, output, plan = numbers(N, 9 * N, 2, 3), numbers(N, 12 * N + 1, 2, 3, seed=1), ragged_plan(3, np.int64)
    twice = on_each(
        lambda x, output, *plan: (
            output,
            ragged_all_to_all(x, output, *plan),
            ragged_all_to_all(-x, output, *plan),
        ),
        x,
        output,
        *plan,
    )
    check(twice, (output, ragged_result(x, output, plan), ragged_result(-x, output, plan)))


@case("programs", ("ragged_all_to_all", 3))
def ragged_updates_the_state_of_a_loop():
    x, output, plan = numbers(N, 2, 3 * N), numbers(N, 2, 4 * N + 1, seed=1), ragged_plan()

    def body(x, output, *plan):
        return lax.fori_loop(
            0, 3, lambda step, state: ragged_all_to_all(x.T + step, state, *plan), output.T
        ).T

    check(
        on_each(body, x, output, *plan),
        ragged_result(x.swapaxes(1, 2) + 2, output.swapaxes(1, 2), plan).swapaxes(1, 2),
    )


@case("programs", "ragged_all_to_all")
def grad_of_ragged():
    x, weights, plan = numbers(N, 3 * N), numbers(N, 4 * N + 1, seed=1), ragged_plan()
    origins = ragged_result(np.arange(x.size).reshape(x.shape), np.full(weights.shape, -1), plan)
    expected = np.zeros(x.size, x.dtype)
    expected[origins[origins >= 0]] = weights[origins >= 0]
    gradient = jax.grad(
        lambda x, weights, *plan: ragged_all_to_all(x, jnp.zeros_like(weights), *plan) @ weights
    )
    check(on_each(gradient, x, weights, *plan), expected.reshape(x.shape))


@case("programs", *BASIC)
def grad():
    x = numbers(N, N, 3)
    gradient = jax.grad(lambda x: sum((result**2).sum() for result in basic_collectives(x)))
    check(on_each(gradient, x), 2 * (N + 1) * summed(x) + 2 * (N + 2) * x)


@case("programs", ("all_reduce", 5), ("permute", 5))
def inside_scan():
    x = numbers(N, 4)
    results = on_each(
        lambda x: lax.scan(lambda x, _: (lax.ppermute(x, "i", ring()) + 1, lax.psum(x, "i")), x, length=5), x
    )
    check(results, (np.roll(x, 5, 0) + 5, spread(np.stack([x.sum(0) + N * step for step in range(5)]))))


@case("programs", ("all_reduce", 4), ("permute", 3))
def inside_while():
    x = numbers(N)
    limit = x.max() + 3
    result = on_each(
        lambda x: lax.while_loop(
            lambda x: lax.pmax(x, "i") < limit, lambda x: lax.ppermute(x, "i", ring()) + 1, x
        ),
        x,
    )
    check(result, np.roll(x, 3) + 3)


@case("programs", ("all_reduce", 1), ("permute", 1))
def inside_cond():
    x = numbers(N, 3)

    def body(x, choices):
        return [
            lax.cond(choice, lambda: lax.psum(x, "i"), lambda: lax.ppermute(x, "i", ring()))
            for choice in choices
        ]

    check(on_each(body, x, spread([True, False])), [summed(x), np.roll(x, 1, 0)])


@case("programs", ("permute", 8 * 6), ("all_gather", 8))
def independent_loops_and_collectives():
    arrays = [numbers(N, 600, seed=seed) for seed in range(8)]

    def shift(x):
        inner = lambda _, x: lax.cond(x[0] < 99, lambda: lax.ppermute(x, "i", ring()), lambda: x)  # noqa: E731
        return lax.fori_loop(0, 2, lambda _, x: lax.fori_loop(0, 3, inner, x), x)

    results = on_each(lambda *arrays: [(shift(x), lax.all_gather(x, "i")) for x in arrays], *arrays)
    check(results, [(np.roll(x, 6, 0), spread(x)) for x in arrays])


@case("programs", ("permute", 32), ("all_gather", 32))
def sixty_four_independent_collectives():
    arrays = [numbers(N, 300, seed=seed) for seed in range(64)]

    def body(*arrays):
        return [lax.ppermute(x, "i", ring()) for x in arrays[:32]] + [
            lax.all_gather(x, "i") for x in arrays[32:]
        ]

    check(on_each(body, *arrays), [np.roll(x, 1, 0) for x in arrays[:32]] + [spread(x) for x in arrays[32:]])


@case("programs", "all_reduce")
def pmap_and_host_callbacks():
    x, local = (
        numbers(N, 3),
        [rank for rank in range(N) if DEVICES[rank].process_index == jax.process_index()],
    )
    np.testing.assert_array_equal(jax.pmap(lambda x: lax.psum(x, "i"), "i")(x[local]), summed(x)[local])
    result = on_each(lambda x: lax.psum(jax.pure_callback(np.negative, x, lax.psum(x, "i")), "i"), x)
    check(result, -N * summed(x))


@case("programs")
def multihost_utilities():
    multihost_utils.sync_global_devices("cases")
    assert multihost_utils.broadcast_one_to_all(np.int32(jax.process_index() + 7)) == 7
    assert multihost_utils.process_allgather(np.int32(jax.process_index())).tolist() == list(
        range(jax.process_count())
    )


def queued_sums(devices):
    """A function that launches a program which is too long for XLA to run on the caller's thread."""
    x = numbers(len(devices), 3000)
    mesh = Mesh(devices, "i")
    program = jax.jit(
        jax.shard_map(lambda x: lax.psum(jnp.floor(x), "i"), mesh=mesh, in_specs=P("i"), out_specs=P("i"))
    )
    return partial(program, place(x, mesh, P("i"))), summed(x)


@case("programs", ("all_reduce", 100))
def more_launches_than_fit_in_the_queue():
    launch, expected = queued_sums(DEVICES)
    check([launch() for _ in range(100)], [expected] * 100)


@case("programs", "all_reduce")
def programs_for_one_local_device_and_for_several_in_turn():
    launches, expected = zip(
        queued_sums(DEVICES), queued_sums(DEVICES[:: jax.local_device_count()]), strict=True
    )
    check([launch() for launch in launches * 50], expected * 50)


@case("programs", ("all_reduce", 20))
def threads_that_take_turns():
    launch, expected = queued_sums(DEVICES)
    for _ in range(20):
        with ThreadPoolExecutor() as pool:
            check(pool.submit(launch).result(), expected)


@case("meshes", "all_reduce", "all_gather", "all_to_all", "permute")
def jit_with_shardings():
    a, b = numbers(2 * N, 2 * N), numbers(2 * N, N, seed=1)

    def sharded(function, inputs, output):
        return jax.jit(function, out_shardings=NamedSharding(LINE, output))(
            *[place(x, LINE, spec) for x, spec in inputs]
        )

    check(sharded(jnp.matmul, [(a, P(None, "i")), (b, P("i"))], P()), a @ b)
    check(sharded(jnp.negative, [(a, P("i"))], P()), -a)
    check(sharded(jnp.negative, [(a, P("i"))], P(None, "i")), -a)
    check(sharded(lambda a: jnp.roll(a, 3, 0), [(a, P("i"))], P("i")), np.roll(a, 3, 0))
    check(
        sharded(
            lambda a: (jnp.any(a > 8), jnp.all(a > -9), a.argmax(0), jnp.sign(a + 0.5).prod(0)),
            [(a, P("i"))],
            P(),
        ),
        ((a > 8).any(), (a > -9).all(), a.argmax(0), np.sign(a + 0.5).prod(0)),
    )


@case("meshes", "all_reduce")
def grad_with_shardings_on_a_grid():
    x, w = numbers(8, 2 * N), numbers(2 * N, N, seed=1)
    gradient = jax.jit(jax.grad(lambda w, x: ((x @ w) ** 2).sum()), donate_argnums=0)
    check(gradient(place(w, GRID, P(None, "j")), place(x, GRID, P("i", "j"))), 2 * x.T @ (x @ w))


@case("meshes")
def resharding_on_a_grid():
    x, specs = (
        numbers(N, N),
        [P("i", "j"), P("j", "i"), P(("j", "i")), P(None, ("i", "j")), P("j"), P(None, "i"), P()],
    )
    shardings = [NamedSharding(GRID, spec) for spec in specs]
    reshard = jax.jit(
        lambda *arrays: [-x for x in arrays for _ in specs], out_shardings=shardings * len(specs)
    )
    check(reshard(*[place(x, GRID, spec) for spec in specs]), [-x] * len(specs) ** 2)
    assert (
        "coterie_all_gather" in reshard.lower(*[place(x, GRID, spec) for spec in specs]).compile().as_text()
    )


def along_each_axis(mesh):
    rows, columns = mesh.devices.shape
    x, y = numbers(rows, columns, rows, 3), numbers(rows, columns, columns, 3, seed=1)

    def body(x, y):
        return basic_collectives(x, "i"), basic_collectives(y, "j"), lax.all_gather(x, ("j", "i"))

    down = [np.stack(each, 1) for each in zip(*map(basic_results, x.swapaxes(0, 1)), strict=True)]
    across = [np.stack(each) for each in zip(*map(basic_results, y), strict=True)]
    everything = spread(spread(x.swapaxes(0, 1).reshape(-1, rows, 3), columns), rows)
    check(on_each(body, x, y, mesh=mesh), (down, across, everything))


@case("meshes", *BASIC)
def grid():
    along_each_axis(GRID)


@case("meshes", *BASIC)
def permuted_devices():
    x = numbers(N, N, 3)
    check(on_each(basic_collectives, x, mesh=Mesh(DEVICES[::-1], "i")), basic_results(x))
    along_each_axis(Mesh(np.roll(DEVICES, 1).reshape(2, -1).T, ("i", "j")))


@case("meshes", *BASIC)
def regrouping():
    for order in ([0, 1, 2, 3], [0, 1, 3, 2], [0, 1, 2, 3]):
        along_each_axis(Mesh(DEVICES[order].reshape(2, 2), ("i", "j")))


@case("meshes", *BASIC)
def meshes_over_some_processes():
    for ranks in ([N - 1, 1, 2], [0, 2], [1]):
        if any(device.process_index == jax.process_index() for device in DEVICES[ranks]):
            x = numbers(len(ranks), len(ranks), 3)
            check(on_each(basic_collectives, x, mesh=Mesh(DEVICES[ranks], "i")), basic_results(x))


for group, name, kinds, function in CASES:
    if group in sys.argv[1:] or name in sys.argv[1:]:
        before, problem = Counter(collective_counts()), None
        try:
            function()
            ran = Counter(collective_counts()) - before
            for kind in kinds:
                if isinstance(kind, str):
                    assert ran[kind], f"no {kind} went through Coterie: {ran}"
                else:
                    assert ran[kind[0]] == kind[1] * jax.local_device_count(), f"{kind} is not among {ran}"
        except Exception:
            problem = traceback.format_exc()
        print(json.dumps({"group": group, "case": name, "problem": problem}), flush=True)
