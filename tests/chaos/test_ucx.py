"""The network's faults on the current release of UCX. ctest deals them on TCP."""

import os
import subprocess

import pytest

from support.commands import ROOT


def test_ucx_connects_again_and_loses_nothing(build):
    variables = {
        "LD_LIBRARY_PATH": str(build / "frameworks/openmpi/lib"),
        "UCX_MEM_EVENTS": "no",
        "COTERIE_TRANSPORT": "ucx",
        "COTERIE_UCX_RMA": "1",
    }
    command = ["bash", ROOT / "tests/hosts/on_test_network", "chaos", "36", "5", "network"]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | variables, timeout=100, check=False
    )
    if result.returncode == 77:
        pytest.skip(result.stdout)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "were 0 resets" not in result.stdout
