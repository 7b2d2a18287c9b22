"""Races Coterie, Open MPI and Gloo over TCP, between network namespaces that it makes. Needs root."""

import argparse
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from entrants import ENTRANTS, ROOT, Entrant, install, output_of, prepare, say

OPERATIONS = "all_reduce,all_gather,reduce_scatter,all_to_all,permute"
SIZES = "8,1024,16384,262144,4194304,67108864"
MOST_HOSTS = 8
ADDRESSES = [f"10.77.0.{host + 1}" for host in range(MOST_HOSTS)]
PREFIX = f"coterie-{os.getpid()}-"
NAMESPACES = [PREFIX + address for address in ADDRESSES]

# Open MPI's stand-in for ssh, which gives each namespace a host name of its own.
AGENT = f"""#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
address=$1
shift
exec ip netns exec {PREFIX}$address unshare --uts sh -c "hostname host${{address##*.}}; $*"
"""


class Shape(NamedTuple):
    hosts: int
    per_host: int

    @property
    def ranks(self) -> int:
        return self.hosts * self.per_host


@contextmanager
def network(hosts: int, rate: str | None) -> Iterator[None]:
    """Two hosts share a cable, and more a switch."""
    names, switch = NAMESPACES[:hosts], PREFIX + "switch"
    with ExitStack() as made:
        for name in [*names, switch]:
            output_of(["ip", "netns", "add", name])
            made.callback(subprocess.run, ["ip", "netns", "delete", name])
        cable = ["link", "add", "link0", "type", "veth", "peer", "name"]
        if hosts == 2:
            output_of(["ip", "-n", names[0], *cable, "link0", "netns", names[1]])
        else:
            output_of(["ip", "-n", switch, "link", "add", "switch", "up", "type", "bridge"])
            for host, name in enumerate(names):
                output_of(["ip", "-n", name, *cable, f"port{host}", "netns", switch])
                output_of(["ip", "-n", switch, "link", "set", f"port{host}", "master", "switch", "up"])
        for name, address in zip(names, ADDRESSES, strict=False):
            output_of(["ip", "-n", name, "address", "add", f"{address}/24", "dev", "link0"])
            for device in ("lo", "link0"):
                output_of(["ip", "-n", name, "link", "set", device, "up"])
            if rate:
                limit = ["tbf", "rate", rate, "burst", "128kb", "latency", "50ms"]
                output_of(["tc", "-n", name, "qdisc", "add", "dev", "link0", "root", *limit])
        for name in names:
            while "state UP" not in output_of(["ip", "-n", name, "link", "show", "link0"]):
                time.sleep(0.05)
        yield


def on_hosts(commands: Sequence[tuple[int, Sequence[object]]], variables: Mapping[str, str]) -> str:
    with ThreadPoolExecutor(len(commands)) as pool:
        runs = [
            pool.submit(output_of, ["ip", "netns", "exec", NAMESPACES[host], *words], variables)
            for host, words in commands
        ]
        return "".join(run.result() for run in runs)


def coterie(build: Path, shape: Shape, program: Sequence[object]) -> str:
    run = [
        build / "bin/coterie",
        "run",
        "--no-pin",
        "-n",
        shape.per_host,
        f"--nnodes={shape.hosts}",
        f"--master-addr={ADDRESSES[0]}",
    ]
    commands = [(host, [*run, f"--node-rank={host}", *program]) for host in range(shape.hosts)]
    return on_hosts(commands, {"COTERIE_TOKEN": secrets.token_hex(16), "COTERIE_TIMEOUT": "60"})


def open_mpi(build: Path, shape: Shape, crowded: bool, arguments: Sequence[object]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        agent = Path(folder, "agent")
        agent.write_text(AGENT)
        agent.chmod(0o700)
        variables = {
            **ENTRANTS["openmpi"].variables,
            "OMPI_MCA_btl": "self,sm,tcp",
            "PRTE_MCA_plm_ssh_agent": str(agent),
            "OMPI_MCA_mpi_yield_when_idle": str(int(crowded)),
            "OMPI_MCA_btl_tcp_if_include": "link0",
        }
        prefix = (build / "peers/openmpi").resolve()
        hosts = ",".join(f"{address}:{shape.per_host}" for address in ADDRESSES[: shape.hosts])
        launcher = [
            prefix / "bin/mpiexec",
            "--prefix",
            prefix,
            "--host",
            hosts,
            "--bind-to",
            "none",
            "-n",
            shape.ranks,
        ]
        return on_hosts([(0, [*launcher, build / "bin/race_openmpi", *arguments])], variables)


def gloo(build: Path, shape: Shape, arguments: Sequence[object]) -> str:
    program = [build / "peers/torch/bin/python", ROOT / "benchmarks/race_gloo.py", *arguments]
    commands = [(rank // shape.per_host, ["env", f"RANK={rank}", *program]) for rank in range(shape.ranks)]
    variables = {"WORLD_SIZE": str(shape.ranks), "GLOO_SOCKET_IFNAME": "link0", "OMP_NUM_THREADS": "1"}
    return on_hosts(commands, variables)


def race(build: Path, entrant: str, shape: Shape, seconds: float, cells: Sequence[str]) -> list[float]:
    """Each cell's time, in microseconds."""
    cpus = sorted(os.sched_getaffinity(0))
    crowded = shape.ranks > len(cpus)
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as lineup:
        arguments = [
            lineup.name,
            "malloc",
            "crowded" if crowded else ",".join(map(str, cpus)),
            seconds,
            *cells,
        ]
        if entrant in ("coterie", "tcp_floor"):
            output = coterie(build, shape, [build / f"bin/race_{entrant}", *arguments])
        else:
            output = (
                gloo(build, shape, arguments)
                if entrant == "gloo"
                else open_mpi(build, shape, crowded, arguments)
            )
    return [float(line.split()[3]) / 1000 for line in output.splitlines() if line.startswith("cell ")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--hosts", type=int, default=2, choices=range(2, MOST_HOSTS + 1))
    parser.add_argument("--per-host", type=int, default=1, help="ranks on each host")
    parser.add_argument("--rate", help="limits what each host sends, in tc's units: 1gbit")
    parser.add_argument("--peers", default="openmpi,gloo", help="and tcp_floor, for two ranks")
    parser.add_argument("--operations", default=OPERATIONS)
    parser.add_argument("--sizes", default=SIZES, help="in bytes")
    parser.add_argument("--passes", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each cell in each pass")
    options = parser.parse_args()
    build = options.build.resolve()
    peers = options.peers.split(",")
    if not set(peers) <= {"openmpi", "gloo", "tcp_floor"}:
        sys.exit("--peers takes any of openmpi, gloo and tcp_floor")
    built = {**ENTRANTS, "tcp_floor": Entrant("Floor", "Floor", "race_tcp_floor")}
    prepare(build, [built[name] for name in ["coterie", *peers] if name in built])
    if "gloo" in peers:
        install(build / "peers/torch")

    cells = [f"{name}:{size}" for name in options.operations.split(",") for size in options.sizes.split(",")]
    passes: dict[str, list[list[float]]] = {name: [] for name in ["coterie", *peers]}
    shape = Shape(options.hosts, options.per_host)
    with network(shape.hosts, options.rate):
        for number in range(options.passes):
            for name, results in passes.items():
                say(f"Pass {number + 1}: {name}")
                results.append(race(build, name, shape, options.seconds, cells))
    times = {
        name: [statistics.median(cell) for cell in zip(*results, strict=True)]
        for name, results in passes.items()
    }
    print(f"{'microseconds':26}" + "".join(f"{name:>12}" for name in times))
    for index, cell in enumerate(cells):
        print(f"{cell:26}" + "".join(f"{each[index]:12.1f}" for each in times.values()))
    for peer in peers:
        leads = [theirs / ours for theirs, ours in zip(times[peer], times["coterie"], strict=True)]
        print(f"Lead over {peer}: {statistics.geometric_mean(leads):.2f} (worst cell {min(leads):.2f})")


if __name__ == "__main__":
    main()
