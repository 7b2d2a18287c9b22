"""Races Coterie against JAX's own CPU collectives. Run it with a Python that has both packages."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

HERE = Path(__file__).parent
Times = dict[str, float]


def launch(arguments: Sequence[object], coterie: bool, processes: int, devices: int, pin: bool = True) -> str:
    launcher = [sys.executable, "-m", "coterie", "run", "-n", processes, *["--no-pin"] * (not pin)]
    variables = os.environ | {"COTERIE_JAX": str(int(coterie)), "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [str(word) for word in (*launcher, sys.executable, *arguments)]
    return subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE, text=True).stdout


def race(
    measure: Callable[[bool, bool], Times], passes: int, rival: str, unit: str, pinnings: Sequence[bool]
) -> None:
    """The entrants alternate, and each gets the better of its pinnings in each cell."""
    samples: dict[str, dict[tuple[bool, bool], list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(passes):
        for pin in pinnings:
            for coterie in (True, False):
                for cell, time in measure(coterie, pin).items():
                    samples[cell][coterie, pin].append(time)
    print(f"| | {rival}, {unit} | Coterie, {unit} | Lead |\n|---|--:|--:|--:|")
    for cell, times in samples.items():
        theirs, ours = (min(median(times[coterie, pin]) for pin in pinnings) for coterie in (False, True))
        print(f"| {cell} | {theirs:,.1f} | {ours:,.1f} | {theirs / ours:.2f}x |", flush=True)


def race_psum(processes: int, devices: int, passes: int, seconds: float) -> None:
    def measure(coterie: bool, pin: bool) -> Times:
        output = launch([HERE / "race_jax.py", "psum", seconds], coterie, processes, devices, pin)
        ranks = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
        assert processes > 1 or "Gloo" not in output
        assert [rank["through_coterie"] for rank in ranks] == [coterie] * processes
        return {cell: 1e6 * max(rank["times"][cell] for rank in ranks) for cell in ranks[0]["times"]}

    race(measure, passes, "Gloo" if processes > 1 else "XLA", "µs", [True, False][:processes])


def race_training(passes: int, seconds: float) -> None:
    losses: dict[str, set[str]] = defaultdict(set)

    def time_step(sharding: str, coterie: bool, pin: bool) -> float:
        arguments = [
            HERE.parent / "examples/train_jax.py",
            "--sharding",
            sharding,
            "--steps",
            1 + int(300 * seconds),
        ]
        ((loss, time),) = re.findall(r"-> (\S+), (\S+) ms", launch(arguments, coterie, 2, 1, pin))
        losses[sharding].add(loss)
        assert len(losses[sharding]) == 1, f"the runs ended with different losses: {losses}"
        return float(time)

    def measure(coterie: bool, pin: bool) -> Times:
        return {sharding: time_step(sharding, coterie, pin) for sharding in ("data", "full", "tensor")}

    race(measure, passes, "Gloo", "ms", [True, False])


def time_rewriting(passes: int, seconds: float) -> None:
    output = launch([HERE / "race_jax.py", "compile", 5 * passes * seconds], True, 1, 2)
    print("| | Without, ms | Added |\n|---|--:|--:|")
    for cell, (plain, ratio) in json.loads(output)["times"].items():
        print(f"| {cell} | {1e3 * plain:.1f} | {ratio - 1:.1%} |")


PARTS: dict[str, tuple[str, Callable[[int, float], None]]] = {
    "2x1": ("A jitted psum between 2 processes", lambda *effort: race_psum(2, 1, *effort)),
    "1x2": ("A jitted psum among 2 devices of one process", lambda *effort: race_psum(1, 2, *effort)),
    "1x8": ("A jitted psum among 8 devices of one process", lambda *effort: race_psum(1, 8, *effort)),
    "compile": ("Compiling, with and without the rewriting", time_rewriting),
    "train": ("A step of examples/train_jax.py on 2 processes", race_training),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--passes", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.2, help="roughly, for each cell in each pass")
    options = parser.parse_args()
    for title, run in map(PARTS.__getitem__, options.parts):
        print(f"\n{title}\n")
        run(options.passes, options.seconds)


if __name__ == "__main__":
    main()
