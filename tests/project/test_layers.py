"""Each layer uses only those below it, and all that stands on the library sees only its public headers."""

import graphlib
import json
import re
from pathlib import Path

import pytest

from support.commands import ROOT, run

LAYERS = ["base", "kernels", "device", "bootstrap", "transport", "p2p", "backends", "comm", "program", "hlo"]
# The other backends' folders that one may use. The files directly in backends/ serve all of them.
BUILT_ON = {"nccl": {"gpu"}, "nvshmem": {"gpu"}, "tiered": {"shm", "network"}}
# The modules of these folders are parts of one mechanism each, and may include each other within the folder.
INTERWOVEN = ["backends/shm", "bootstrap", "comm", "device", "p2p", "program", "transport"]
C_AND_CXX = {".c", ".h", ".cc", ".cpp", ".hpp"}


def may_use(user, used):
    """For two paths below src/."""
    if user.parts[0] == used.parts[0] == "backends" and len(user.parts) > 2 and len(used.parts) > 2:
        return used.parts[1] in {user.parts[1], *BUILT_ON.get(user.parts[1], ())}
    return LAYERS.index(used.parts[0]) <= LAYERS.index(user.parts[0])


def includes(folder):
    """Pairs of a file and a path that it includes."""
    paths = sorted(path for path in (ROOT / folder).rglob("*") if path.suffix in C_AND_CXX)
    assert paths
    for path in paths:
        for name in re.findall(r'^\s*#\s*include\s*[<"](.*?)[>"]', path.read_text(), re.MULTILINE):
            yield path, Path(name)


@pytest.mark.parametrize(
    ("user", "used", "allowed"),
    [
        ("comm/comm.c", "backends/backend.h", True),
        ("base/event.c", "comm/comm.h", False),
        ("backends/shm/shm.c", "backends/backend.h", True),
        ("backends/shm/shm.c", "backends/network/plan.h", False),
        ("backends/nccl/nccl.c", "backends/gpu/gpu.h", True),
        ("backends/gpu/flight.c", "backends/nccl/nccl.h", False),
    ],
)
def test_the_rule(user, used, allowed):
    assert may_use(Path(user), Path(used)) == allowed


def test_layers_include_downwards():
    for path, name in includes("src"):
        assert ".." not in name.parts, f"{path} includes {name}"
        if (ROOT / "src" / name).exists():
            assert may_use(path.relative_to(ROOT / "src"), name), f"{path} includes {name}"


def find_circle(uses):
    """Modules that use each other in a circle, or None, given pairs of a module and one that it uses."""
    order = graphlib.TopologicalSorter()
    for user, used in uses:
        if user != used:
            order.add(user, used)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_a_circle_is_found():
    assert find_circle(["aa", "ab", "bc", "ac"]) is None
    assert set(find_circle(["ab", "bc", "cd", "db"])) == set("bcd")


@pytest.mark.parametrize("folder", ["src", "cli", "python", "benchmarks"])
def test_no_modules_include_each_other(folder):
    """A module is a header with the source file of the same name."""

    def module(path):
        name = path.resolve().relative_to(ROOT / folder)
        whole = (part for part in INTERWOVEN if folder == "src" and name.is_relative_to(part))
        # The list of backends stands above them, and its header below.
        return next(whole, name if name.name == "backend.c" else name.with_suffix(""))

    uses = [
        (module(path), module(place))
        for path, name in includes(folder)
        for place in (path.parent / name, ROOT / folder / name)
        if place.is_file()
    ]
    assert uses
    assert find_circle(uses) is None


def test_layers_call_downwards(build):
    """Includes do not show this for public functions, which any layer can declare."""
    objects = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if (source := Path(entry["file"])).is_relative_to(ROOT / "src") and "coterie_objects" in entry[
            "command"
        ]:
            output = Path(entry["directory"], re.search(r" -o (\S+)", entry["command"])[1])
            objects[str(output)] = source.relative_to(ROOT / "src")
    listing = run("nm", "--extern-only", "--print-file-name", "--format=posix", *objects).stdout
    symbols = [(objects[file], name, kind) for file, name, kind in re.findall(r"(.*): (\S+) (\w)", listing)]
    homes = {name: source for source, name, kind in symbols if kind != "U"}
    assert homes["cot_all_reduce"].parts[0] == "comm"
    for source, name, _ in symbols:
        assert name not in homes or may_use(source, homes[name]), f"{source} uses {name} of {homes[name]}"
    # A source file without a header of its own can close a circle that includes do not show.
    lowest = [(source, name) for source, name, _ in symbols if source.parts[0] in ("base", "kernels")]
    assert find_circle((source, homes[name]) for source, name in lowest if name in homes) is None


@pytest.mark.parametrize("folder", ["cli", "examples", "include", "python"])
def test_the_rest_sees_only_public_headers(folder):
    for path, name in includes(folder):
        for place in (path.parent / name, ROOT / name, ROOT / "src" / name):
            private = place.exists() and place.resolve().is_relative_to(ROOT / "src")
            assert not private, f"{path} includes {name}"


def test_no_two_types_share_a_name():
    homes = {}
    for path in sorted((ROOT / "src").rglob("*.[ch]")):
        for name in re.findall(
            r"^typedef [^;{]*\{(?:.*?|.*\n(?:[^}].*\n|\n)*?)\} (\w+);", path.read_text(), re.M
        ):
            assert homes.setdefault(name, path) == path, f"{name} is in {homes[name]} and in {path}"
    assert "collective" in homes
