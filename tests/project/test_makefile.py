"""What can be checked of the targets that take too long to run here."""

import re
import sys

import pytest

from support.commands import ROOT, run

TARGETS = re.findall(r"^#   make ([a-z-]+) ", (ROOT / "Makefile").read_text(), re.MULTILINE)


@pytest.mark.parametrize("target", TARGETS)
def test_a_target_s_programs_and_scripts_exist(build, tmp_path, target):
    command = ["make", "--dry-run", target, f"BUILD={tmp_path}"]
    recipe = run(*command, cwd=ROOT, variables={"MAKEFLAGS": ""}).stdout
    assert "Nothing to be done" not in recipe
    for path in re.findall(r"(?<![\w/])(?:benchmarks|docs|scripts|tests)/[\w./]+", recipe):
        assert (ROOT / path).exists(), path
    known = set(
        re.findall(r"^(\w+): phony", run("ninja", "-C", build, "-t", "targets", "all").stdout, re.MULTILINE)
    )
    for names in re.findall(r"cmake --build \S+ --target (.*)", recipe):
        assert set(names.split()) <= known


@pytest.mark.parametrize("script", ["compare", "compare_hosts", "count_traffic"])
def test_a_script_starts(script):
    assert run(sys.executable, ROOT / f"benchmarks/{script}.py", "--help").stdout.startswith("usage:")
