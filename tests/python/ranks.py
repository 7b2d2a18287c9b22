"""Running a function on several ranks, as threads or as processes."""

import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import coterie
from support.commands import run

LOOPBACK = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def in_threads(*functions):
    """Calls the functions at the same time, and returns their results."""
    with ThreadPoolExecutor(len(functions)) as pool:
        return [future.result() for future in [pool.submit(function) for function in functions]]


def join(size, **options):
    """The communicators of a new group, in rank order."""
    group = coterie.clique_id()
    options = {"timeout": 20} | options
    return in_threads(*(lambda rank=rank: coterie.Comm(size, rank, group, **options) for rank in range(size)))


def on_each(comms, function):
    return in_threads(*(lambda comm=comm: function(comm) for comm in comms))


def run_script(source, *launcher, **options):
    """Runs Python source in new processes, and returns all that they print."""
    command = [*launcher, sys.executable, "-X", "dev", "-c", textwrap.dedent(source)]
    return run(*command, stderr=subprocess.STDOUT, **options).stdout
