"""What the libraries show to a linker, and what they ask of it."""

import re

import pytest

from support.commands import ROOT, run


def symbols(*options):
    lines = run("nm", "--format=posix", *options).stdout.splitlines()
    fields = [line.split() for line in lines if " " in line and not line.endswith(":")]
    return {name.partition("@")[0] for name, kind, *_ in fields if kind != "A"}  # A is a version's name


@pytest.mark.parametrize(
    ("library", "option"), [("libcoterie.so", "--dynamic"), ("libcoterie.a", "--extern-only")]
)
def test_the_public_functions_are_exported_and_nothing_else(build, library, option):
    headers = "".join(path.read_text() for path in (ROOT / "include/coterie").glob("*.h"))
    declared = set(re.findall(r"^COT_API [^(]*\b(cot_\w+)\(", headers, re.MULTILINE))
    assert "cot_all_reduce" in declared
    assert symbols("--defined-only", option, build / "lib" / library) == declared


def test_the_shared_library_is_versioned_and_needs_only_libc(build):
    dynamic = run("readelf", "--dynamic", build / "lib/libcoterie.so", variables={"LC_ALL": "C"}).stdout
    assert "soname: [libcoterie.so.0]" in dynamic
    needed = re.findall(r"Shared library: \[(.*?)[.-]", dynamic)
    assert "libc" in needed
    assert set(needed) <= {"libc", "libm", "libpthread", "libdl", "ld"}


def test_the_library_cannot_end_or_reconfigure_its_process(build):
    imported = symbols("--undefined-only", "--dynamic", build / "lib/libcoterie.so")
    assert "mmap" in imported
    forbidden = {"exit", "_exit", "abort", "__assert_fail", "signal", "sigaction", "setrlimit", "setenv"}
    assert not imported & forbidden
