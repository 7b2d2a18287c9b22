"""Running programs from tests."""

import os
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(*command, status=0, variables=None, **options):
    """Runs a command to its end, and asserts its exit status."""
    defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "timeout": 100}
    if "input" not in options:
        defaults["stdin"] = subprocess.DEVNULL
    environment = os.environ | {name: str(value) for name, value in (variables or {}).items()}
    result = subprocess.run([str(word) for word in command], env=environment, **defaults | options)
    assert result.returncode == status, f"{result.stdout}\n{result.stderr}"
    return result


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
