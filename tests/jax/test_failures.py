"""Each way of failing ends in an exception that has the cause."""

import re

import pytest

INSTRUCTION = r"Coterie: instruction %\w+[.\d]* of jit_"


def has(output, *patterns):
    for pattern in patterns:
        assert re.search(pattern, output, re.MULTILINE), f"no {pattern!r} in:\n{output}"


@pytest.mark.parametrize(("when", "per_host"), [("first", None), ("later", 1)])
@pytest.mark.either_jax
def test_a_killed_peer(job, when, per_host):
    output = job("scenes.py", "killed", when, ranks=3, per_host=per_host, status=137)
    has(output, *[rf"^{rank} caught .*{INSTRUCTION}total, on rank {rank} .*rank 2\b" for rank in (0, 1)])


@pytest.mark.either_jax
def test_ranks_that_share_no_group_with_the_dead_one_hear_of_it(job):
    output = job("scenes.py", "killed_in_a_grid", ranks=4, status=137)
    # A group's own numbers, in which the dead one is rank 1, may only follow the process's.
    died = rf"{INSTRUCTION}((?!has died).)*rank 3 \((pid|device) \d+\) has died"
    has(output, *[rf"^{rank} caught .*{died}" for rank in range(3)])


@pytest.mark.parametrize("devices", [1, 2])
def test_a_peer_that_exits_finishes_its_launches_and_is_then_missed(job, devices):
    output = job("scenes.py", "early_exit", devices=devices)
    first, second = {1: (3, 6), 2: (10, 40)}[devices]
    has(output, rf"^0 got {first}.0\n0 got {second}.0\n0 caught .*{INSTRUCTION}total.*rank 1 .*has left")


@pytest.mark.either_jax
def test_an_exception_on_one_rank_ends_the_others(job):
    has(
        job("scenes.py", "crash", status=1),
        "^ZeroDivisionError",
        rf"Error: UNAVAILABLE: {INSTRUCTION}total.*rank 1",
    )


@pytest.mark.either_jax
def test_a_late_peer(job):
    output = job("scenes.py", "late", prefix="test $COTERIE_RANK = 0 && export COTERIE_TIMEOUT=2")
    has(output, rf"^0 caught DEADLINE_EXCEEDED: {INSTRUCTION}total.*timed out after 2 s.*missing rank 1")


@pytest.mark.parametrize(
    ("how", "devices", "theirs"),
    [
        ("collectives", 1, r"%all.gather\S* of jit_everything"),
        ("arithmetic", 1, r"(a different program, at its )?%psum\S* of jit__lambda"),
        ("inputs", 1, r"a different program, at its %psum\S* of jit__lambda"),
        ("branches", 1, r"%psum\S* of jit__lambda"),
        ("meshes", 2, r"a different program, at its %psum\S* of jit_total"),
    ],
)
@pytest.mark.either_jax
def test_different_programs(job, how, devices, theirs):
    output = job("scenes.py", "different", how, devices=devices)
    has(
        output,
        *[
            rf"^{rank} caught .*{INSTRUCTION}.*on rank {rank} .*rank {1 - rank} \(device \d+\)"
            for rank in (0, 1)
        ],
        rf"\) is in {theirs}",
    )


@pytest.mark.parametrize("length", ["short", "long"])
@pytest.mark.either_jax
def test_ctrl_c_ends_a_wait(job, length):
    has(job("scenes.py", "interrupted", length), "^0 was interrupted")


@pytest.mark.either_jax
def test_threads_that_launch_at_once(job):
    output = job("scenes.py", "threads")
    assert len(re.findall(rf"0 caught .*?{INSTRUCTION}.*?threads must take turns", output)) == 2, output


@pytest.mark.either_jax
def test_bad_offsets(job):
    has(
        job("scenes.py", "ragged_out_of_bounds"),
        rf"^1 caught .*{INSTRUCTION}send.*slice 0 has 2 rows from row 3, but the output has 4",
        rf"^0 caught CANCELLED: {INSTRUCTION}send.*cancelled after .* on rank 1 \(device 2048\): slice 0",
    )


def test_an_unknown_collective_is_refused(job):
    output = job("scenes.py", "unknown_collective", ranks=1, devices=2)
    has(output, "^0 caught (.|\n)*Coterie cannot run %.*: there is no handler for collective-broadcast")


def test_ranks_that_disagree_on_the_variable(job):
    output = job(
        "scenes.py", "success", prefix="export COTERIE_JAX=$((1 - COTERIE_RANK))", keep_going=False, status=1
    )
    has(output, "^RuntimeError: .*COTERIE_JAX is 1 on rank 0, but not on rank 1")
    assert "got" not in output


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (
            "del jaxlib._xla.register_xla_transform",
            r"version [\d.]+ has no jaxlib._xla.register_xla_transform; the oldest that works is 0.10.2",
        ),
        ("jax.version.__version_info__ = 0, 9, 2", "the oldest that works is 0.10.2"),
        ("jaxlib._xla.register_xla_transform = print", "does not show modules to Coterie"),
        (
            "sys.modules['coterie.jax._backend'] = None",
            "cannot serve this JAX: import of coterie.jax._backend",
        ),
        ("os.environ['COTERIE_JAX'] = 'yes'", "COTERIE_JAX is 'yes', but must be 0 or 1"),
    ],
)
def test_a_plugin_that_cannot_work_stops_the_program(job, damage, cause):
    code = f"import os, sys, jax, jaxlib._xla; {damage}; jax.devices()"
    has(job("-c", code, ranks=1, status=1), f"^RuntimeError: .*{cause}")
