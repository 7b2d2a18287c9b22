"""Races one HLO module, a loop of small all-reduces on two devices, on Coterie and on XLA's CPU backend.

Usage: python benchmarks/xla_loop.py COTERIE, where the Python has jax and COTERIE is the command's path.
"""

import importlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

PASSES = 7
COTERIE_TRIPS = 2_000_000
XLA_TRIPS = 20_000

# Each trip adds 1 to the larger of the two devices' values, so the result counts the all-reduces.
MODULE = """HloModule loop, replica_count=2
larger {
  x = u32[] parameter(0)
  y = u32[] parameter(1)
  ROOT z = u32[] maximum(x, y)
}
more {
  state = (u32[], u32[]) parameter(0)
  trip = u32[] get-tuple-element(state), index=0
  trips = u32[] constant(TRIPS)
  ROOT again = pred[] compare(trip, trips), direction=LT
}
step {
  state = (u32[], u32[]) parameter(0)
  trip = u32[] get-tuple-element(state), index=0
  value = u32[] get-tuple-element(state), index=1
  agreed = u32[] all-reduce(value), replica_groups={{0,1}}, to_apply=larger
  one = u32[] constant(1)
  next_trip = u32[] add(trip, one)
  next_value = u32[] add(agreed, one)
  ROOT next = (u32[], u32[]) tuple(next_trip, next_value)
}
ENTRY main {
  id = u32[] replica-id()
  zero = u32[] constant(0)
  first = (u32[], u32[]) tuple(zero, id)
  last = (u32[], u32[]) while(first), condition=more, body=step
  ROOT result = u32[] get-tuple-element(last), index=1
}
"""

Entrant = tuple[int, Callable[[], list[int]]]


def on_coterie(coterie: str, path: Path, launcher: list[str]) -> Entrant:
    """The time includes starting the command and reading the module."""
    path.write_text(MODULE.replace("TRIPS", str(COTERIE_TRIPS)))

    def run() -> list[int]:
        output = subprocess.check_output([*launcher, coterie, "hlo", "run", path], text=True)
        return [int(line.split()[-1]) for line in output.splitlines()]

    return COTERIE_TRIPS, run


def on_xla() -> Entrant:
    """The time leaves out compiling."""
    jax = importlib.import_module("jax")
    jax.config.update("jax_num_cpu_devices", 2)
    client = importlib.import_module("jaxlib.xla_client")
    mlir = importlib.import_module("jaxlib._jax.mlir")
    module = client.hlo.hlo_module_from_text(MODULE.replace("TRIPS", str(XLA_TRIPS)))
    options = client.CompileOptions()
    options.num_replicas = 2
    devices = jax.devices("cpu")
    code = mlir.hlo_to_stablehlo(module.as_serialized_hlo_module_proto())
    executable = devices[0].client.compile_and_load(code, client.DeviceList(tuple(devices)), options)
    print(f"jax {jax.__version__}")

    def run() -> list[int]:
        (results,) = executable.execute_sharded([]).disassemble_into_single_device_arrays()
        return [int(result) for result in results]

    return XLA_TRIPS, run


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    coterie = sys.argv[1]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "loop.hlo"
        entrants = {
            "XLA": on_xla(),
            "Coterie, threads": on_coterie(coterie, path, []),
            "Coterie, processes": on_coterie(coterie, path, [coterie, "run", "-n", "2"]),
        }
        times: dict[str, list[float]] = {name: [] for name in entrants}
        for _ in range(PASSES):
            for name, (trips, run) in entrants.items():
                begin = time.perf_counter()
                results = run()
                times[name].append((time.perf_counter() - begin) / trips * 1e6)
                if results != [trips + 1] * 2:
                    sys.exit(f"{name} gave {results}")
    for name, samples in times.items():
        median = statistics.median(samples)
        lead = statistics.median(times["XLA"]) / median
        print(f"{name:20} {median:8.3f} us a trip ({min(samples):.3f} to {max(samples):.3f})  {lead:6.1f}x")


if __name__ == "__main__":
    main()
