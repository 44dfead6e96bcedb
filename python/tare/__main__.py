"""The `tare` command: this process becomes the program itself."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which the program would inherit.
    os.environ.setdefault("TARE_PYTHON", sys.executable)  # It has Jinja and Arrow, as the package's dependencies.
    os.execv(Path(__file__).parent / "bin" / "tare", ["tare", *sys.argv[1:]])


if __name__ == "__main__":
    main()
