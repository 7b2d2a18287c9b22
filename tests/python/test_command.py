import sys

import coterie
from support.commands import run


def test_the_module_runs_the_command():
    assert coterie.__version__ in run(sys.executable, "-m", "coterie", "--version").stdout
