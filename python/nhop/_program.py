"""Running the binary beside this file, on the libtorch of this environment.

Work happens in fresh processes, so it cannot take the interpreter down, and nothing that the interpreter has
done, such as using CUDA, can get in its way.
"""

import codecs
import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import sys
import tempfile
import termios
import tty
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

BINARY = Path(__file__).with_name("nhop")
_USAGE_STATUS = 2
_KEPT_CHARACTERS = 1 << 16


class NhopError(RuntimeError):
    """A command has failed. The message is the command line's."""


class UsageError(NhopError, ValueError):
    """A keyword has a value that is not allowed, or contradicts another."""


def _environment() -> dict[str, str]:
    # Importing torch would take seconds.
    torch = find_spec("torch")
    if torch is None or torch.origin is None:
        raise NhopError(
            "torch is not installed in this environment; install nhop again with its dependencies"
        )
    folders = [str(Path(torch.origin).parent / "lib"), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    return os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(folders)}


def main() -> None:
    """The `nhop` command."""
    try:
        environment = _environment()
    except NhopError as error:
        sys.exit(f"error: {error}")
    # Python ignores these, and a program that it becomes would go on ignoring them.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(BINARY, ["nhop", *sys.argv[1:]], environment)


def _channel(is_shown: bool) -> tuple[int, int]:
    """The two ends of the messages' way: a terminal if they go on to one, so that they come with bars."""
    if not (is_shown and sys.stderr is not None and sys.stderr.isatty()):
        return os.pipe()
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    with suppress(OSError, termios.error):
        size = os.get_terminal_size(sys.stderr.fileno())
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", size.lines, size.columns, 0, 0))
    return ours, theirs


class _Messages:
    """Shows what a command says as it comes, and keeps the end of it."""

    def __init__(self, descriptor: int, is_shown: bool) -> None:
        self._descriptor, self._is_shown, self.last = descriptor, is_shown and sys.stderr is not None, ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def _chunks(self) -> Iterator[bytes]:
        # A terminal ends with an error, and a pipe with nothing.
        with suppress(OSError):
            yield from iter(lambda: os.read(self._descriptor, 1 << 16), b"")

    def relay(self) -> None:
        for text in map(self._decoder.decode, self._chunks()):
            self.last = (self.last + text)[-_KEPT_CHARACTERS:]
            if self._is_shown:
                sys.stderr.write(text)
                sys.stderr.flush()


def _failure(status: int, said: str) -> NhopError:
    if status < 0:
        cause = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
        return NhopError(f"nhop was ended by {signal.strsignal(-status)} (signal {-status}){cause}")
    # A bar may have been erased on the line of the error.
    _, found, message = ("\n" + said.replace("\x1b[2K", "\n")).rpartition("\nerror: ")
    # What follows is about the command line's syntax.
    message = message.partition("\n\nUsage:")[0].partition("\n\nFor more information")[0].strip()
    kind = UsageError if status == _USAGE_STATUS else NhopError
    return kind(message if found else f"nhop ended with status {status}: {message[-2000:]}")


def run(arguments: Sequence[str], *, verbose: bool) -> Any:
    """What `nhop --json ARGUMENTS` prints.

    Ctrl-C reaches it once, and is raised here when it has saved and ended.
    """
    environment = _environment() | {"NHOP_PARENT": str(os.getpid()), "NO_COLOR": "1"}
    ours, theirs = _channel(verbose)
    messages = _Messages(ours, verbose)
    with tempfile.TemporaryFile() as result, open(ours, "rb", 0):
        with open(theirs, "wb", 0):
            process = subprocess.Popen(
                [BINARY, "--json", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=result,
                stderr=theirs,
                env=environment,
                start_new_session=True,
            )
        try:
            try:
                messages.relay()
            except KeyboardInterrupt:
                process.send_signal(signal.SIGINT)
                messages.relay()
                raise
        except BaseException:
            process.kill()
            raise
        finally:
            process.wait()
        if process.returncode != 0:
            raise _failure(process.returncode, messages.last)
        result.seek(0)
        return json.loads(result.read() or "{}")
