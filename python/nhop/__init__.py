"""The wheel's `nhop` command: runs the binary beside this file on the libtorch of this environment."""

import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path


def main() -> None:
    # Importing torch would take seconds.
    torch = find_spec("torch")
    if torch is None or torch.origin is None:
        sys.exit(
            "error: torch is not installed in this environment; install nhop again with its dependencies"
        )
    folders = [str(Path(torch.origin).parent / "lib"), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    # Python ignores these, and a program that it becomes would go on ignoring them.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    environment = os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(folders)}
    os.execve(Path(__file__).with_name("nhop"), ["nhop", *sys.argv[1:]], environment)
