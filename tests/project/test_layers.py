"""Each layer includes only those below it."""

import re

import pytest

from support.commands import ROOT

LAYERS = ["base", "kernels", "device", "bootstrap", "backends", "comm", "program", "hlo"]


def includes(folder):
    """Pairs of a file and a path that it includes, but for the C library's and the public headers."""
    paths = sorted((ROOT / folder).rglob("*.[ch]"))
    assert paths
    for path in paths:
        for mark, name in re.findall(r'^\s*#\s*include ([<"])(.*?)[>"]', path.read_text(), re.MULTILINE):
            if mark == '"' or (ROOT / "src" / name).exists():
                yield path.relative_to(ROOT), name


def test_layers_depend_downwards():
    for path, name in includes("src"):
        assert name.split("/")[0] in LAYERS[: LAYERS.index(path.parts[1]) + 1], f"{path} includes {name}"
        assert ".." not in name


@pytest.mark.parametrize("folder", ["cli", "examples", "include"])
def test_the_rest_sees_only_public_headers(folder):
    for path, name in includes(folder):
        assert (ROOT / folder / name).exists(), f"{path} includes {name}"
        assert ".." not in name
