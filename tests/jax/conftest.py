import subprocess
import sys
from importlib.metadata import version

import pytest

from support.commands import ROOT, run


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "either_jax: runs on the oldest JAX or the newest; on both with --all-cases"
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all-cases"):
        dealt = [item for item in items if item.get_closest_marker("either_jax")]
        for item in dealt[version("jax") == "0.10.2" :: 2] if dealt else []:
            items.remove(item)


@pytest.fixture(scope="session")
def job():
    """Runs Python on several ranks. `prefix` is shell code that each rank runs first."""

    def launch(
        *arguments, ranks=2, devices=1, per_host=None, prefix="", variables=None, keep_going=True, status=0
    ):
        variables = {
            "COTERIE_TIMEOUT": 40,
            "JAX_NUM_CPU_DEVICES": devices,
            "XLA_FLAGS": "--xla_backend_optimization_level=0",  # LLVM takes most of the time
        } | (variables or {})
        if per_host:
            prefix += f"\nexport COTERIE_HOST_ID=$((COTERIE_RANK / {per_host}))"
        launcher = [
            "coterie",
            "run",
            "-n",
            ranks,
            *["--keep-going"] * keep_going,
            "sh",
            "-c",
            f'{prefix}\nexec "$@"',
            "sh",
        ]
        options = {"cwd": ROOT / "tests/jax", "stderr": subprocess.STDOUT}
        return run(
            *launcher, sys.executable, *arguments, variables=variables, status=status, **options
        ).stdout

    return launch
