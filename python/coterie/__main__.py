"""Hands this process over to the `coterie` command that the package holds."""

import os
import signal
import sys
from typing import NoReturn

from coterie import prefix


def main() -> NoReturn:
    # Python ignores these, and the command and its ranks would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    command = os.path.join(prefix(), "bin", "coterie")
    os.execv(command, [command, *sys.argv[1:]])


if __name__ == "__main__":
    main()
