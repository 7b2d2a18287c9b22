import sys

from support.commands import ROOT, run


def test_cuda_arrays_through_dlpack(build):
    variables = {"LD_LIBRARY_PATH": build / "doubles", "PYTHONPATH": build / "site"}
    script = ROOT / "tests/gpu/python_ranks.py"
    assert (
        run("coterie", "run", "-n", 2, sys.executable, script, variables=variables).stdout == "passed\n" * 2
    )
