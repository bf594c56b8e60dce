"""Starts the oarlock command, which the package carries."""

import os
import signal
import sys

from oarlock import library_dir


def main() -> None:
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(library_dir().parent / "bin/oarlock", ["oarlock", *sys.argv[1:]])


if __name__ == "__main__":
    main()
