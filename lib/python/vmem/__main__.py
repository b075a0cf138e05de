# SPDX-License-Identifier: MIT
"""`python -m vmem`, and a wheel's `vmem`: becomes the command."""

import os
import signal
import sys

from ._layout import directory


def main() -> None:
    command = directory("bin") / "vmem"
    # Python ignores these two, and the program under `vmem run` would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(command, ["vmem", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"vmem: cannot run {command}: {error.strerror}; build or install vmem again")


if __name__ == "__main__":
    main()
