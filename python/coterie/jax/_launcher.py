"""Gives jax.distributed.initialize() its arguments under `coterie run`."""

import os
import socket
import time
from array import array
from contextlib import suppress

import coterie
from coterie.jax import _private
from coterie.jax._variables import overridden


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def _await_listener(host: str, port: int) -> None:
    """If JAX's first try were refused, it would wait a second before the next."""
    deadline = time.monotonic() + 1
    while time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((host.strip("[]"), port), timeout=1):
            return
        time.sleep(0.005)


def _coordinator_address(chosen_port: str | None) -> str:
    """Rank 0's host, and a port that rank 0 has found free."""
    host = os.environ.get("COTERIE_ADDR", "").rpartition(":")[0] or "127.0.0.1"
    if chosen_port:
        return f"{host}:{chosen_port}"
    # Without an address, any hosts are pretend ones, which only the store will let us join.
    pretence = {} if os.environ.get("COTERIE_ADDR") else {"COTERIE_HOST_ID": ""}
    with overridden(pretence), coterie.Comm.from_env() as comm:
        port = array("i", [_free_port() if comm.rank == 0 else 0])
        comm.broadcast(port)
        if comm.rank != 0:
            _await_listener(host, port[0])
    return f"{host}:{port[0]}"


def announce_launcher() -> None:
    _private.add_cluster(
        name="coterie",
        address=_coordinator_address,
        size=lambda: int(os.environ["COTERIE_SIZE"]),
        rank=lambda: int(os.environ["COTERIE_RANK"]),
    )
