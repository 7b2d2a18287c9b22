"""What the headers and libraries show to a compiler and a linker, and what they ask of them."""

import re
import shutil
import subprocess
import sys

import pytest

import interface
from support.commands import ROOT, run

RELEASED = (ROOT / "include/interface.txt").read_text().splitlines()
FUNCTIONS = dict(re.findall(r"^function (\w+): (.*)", "\n".join(RELEASED), re.MULTILINE))


def check_interface(include):
    present = interface.describe(include)
    gone = sorted(set(RELEASED) - set(present))
    assert not gone, f"released, and so may never change: {gone}"
    new = sorted(set(present) - set(RELEASED))
    assert not new, f"to release these, add them to include/interface.txt: {new}"


def test_the_headers_are_as_released():
    check_interface(ROOT / "include")


@pytest.mark.parametrize(
    ("header", "old", "new", "complaint"),
    [
        ("status.h", "COT_TIMEOUT = 6", "COT_TIMEOUT = 16", "never change.*COT_TIMEOUT: 6"),
        ("status.h", "} cot_status", "COT_NEW = 99} cot_status", "to release.*COT_NEW: 99"),
        ("comm.h", "COT_NO_RANK (-1)", "COT_NO_RANK (-3)", "never change.*COT_NO_RANK: -1"),
        ("comm.h", "double timeout;", "double first, timeout;", "never change.*timeout: double at 8"),
        ("program.h", "} cot_slice", "int more; } cot_slice", "never change.*cot_slice: 24 bytes"),
        ("memory.h", "size_t bytes", "int bytes", "never change.*cot_alloc"),
        ("memory.h", "COT_API void cot_free(void *memory);", "", "never change.*cot_free"),
        ("comm.h", "} cot_comm_options", "int more; } cot_comm_options", "non-zero exit status"),
    ],
)
def test_a_change_to_the_headers_is_noticed(tmp_path, header, old, new, complaint):
    path = shutil.copytree(ROOT / "include/coterie", tmp_path / "coterie") / header
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises((AssertionError, subprocess.CalledProcessError), match=complaint):
        check_interface(tmp_path)


def symbols(*options):
    lines = run("nm", "--format=posix", *options).stdout.splitlines()
    fields = [line.split() for line in lines if " " in line and not line.endswith(":")]
    return {name.partition("@")[0] for name, kind, *_ in fields if kind != "A"}  # A is a version's name


@pytest.mark.parametrize(
    ("library", "option"), [("libcoterie.so", "--dynamic"), ("libcoterie.a", "--extern-only")]
)
def test_the_public_functions_are_exported_and_nothing_else(build, library, option):
    assert symbols("--defined-only", option, build / "lib" / library) == set(FUNCTIONS)


def test_every_function_answers_null_and_zero(build):
    """None crashes, and those that need an argument to be there refuse."""
    program = """if True:
        import ctypes, sys
        library = ctypes.CDLL(sys.argv[1])
        for name in sys.argv[2:]:
            print(name, end=" ", flush=True)
            print(getattr(library, name)(*[ctypes.c_void_p()] * 12))
    """
    output = run(sys.executable, "-c", program, build / "lib/libcoterie.so", *FUNCTIONS).stdout
    answers = dict(line.split() for line in output.splitlines())
    accepted = {
        name for name in FUNCTIONS if FUNCTIONS[name].startswith("cot_status ") and answers[name] != "1"
    }
    assert accepted == {"cot_fail", "cot_reduction_check"}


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


def test_no_function_leaves_a_handle_s_output_as_it_was(build):
    program = """if True:
        import ctypes, sys
        library = ctypes.CDLL(sys.argv[1])
        for name, types in zip(sys.argv[2::2], sys.argv[3::2]):
            outputs = {i: ctypes.c_void_p(1) for i, kind in enumerate(types.split(",")) if "**" in kind}
            arguments = [ctypes.byref(outputs[i]) if i in outputs else ctypes.c_void_p() for i in range(12)]
            getattr(library, name)(*arguments)
            if any(output.value == 1 for output in outputs.values()):
                print(name)
    """
    words = [word for pair in FUNCTIONS.items() for word in pair]
    left = run(sys.executable, "-c", program, build / "lib/libcoterie.so", *words).stdout.split()
    assert left == ["cot_comm_create_many", "cot_comm_split_many"]  # whose lists have no entries here
