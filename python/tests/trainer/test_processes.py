"""Ranks, crashes, Ctrl-C and progress, as a script and a notebook meet them."""

import os
import pty
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
import psutil
import pytest

import nhop

ENDLESS = "nhop.train(ranks=2, epochs=10**6, patience=0, hidden=8, fanouts=[2], out='run')"


def start(script: str) -> tuple[subprocess.Popen[str], list[psutil.Process]]:
    """A Python whose `script` has trained an epoch, and nhop's processes."""
    python = subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    assert python.stderr is not None and any(line.startswith("epoch   1") for line in python.stderr)
    return python, psutil.Process(python.pid).children(recursive=True)


def eventually(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("victim", "words"), [(0, "signal 9"), (-1, "rank 1")])
def test_a_crash_is_an_exception(victim: int, words: str) -> None:
    python, processes = start(f"import nhop\ntry: {ENDLESS}\nexcept nhop.NhopError as error: print(error)")
    assert len(processes) == 3
    sorted(processes, key=lambda each: (each.ppid() != python.pid, each.environ().get("RANK", "")))[
        victim
    ].kill()
    assert words in python.communicate(timeout=120)[0] and python.returncode == 0


def test_ctrl_c_saves_the_run_and_raises() -> None:
    python, processes = start(f"import nhop\ntry: {ENDLESS}\nexcept KeyboardInterrupt: print('stopped')")
    python.send_signal(signal.SIGINT)
    printed, said = python.communicate(timeout=120)
    assert printed == "stopped\n" and "the run is saved" in said and all(map(has_ended, processes))
    assert len(nhop.load("run").predict(ids=[3])) == 1


def test_the_ranks_end_with_the_interpreter() -> None:
    python, processes = start(f"import nhop; {ENDLESS}")
    python.kill()
    python.communicate()
    eventually(lambda: all(map(has_ended, processes)))


def test_a_terminal_gets_bars_and_errors_stay_plain() -> None:
    script = "import nhop\nnhop.train(epochs=1, hidden=8, batch_size=64)\n"
    script += "try: nhop.train(lr=-1)\nexcept ValueError as error: print(error)"
    ours, theirs = pty.openpty()
    python = subprocess.Popen(
        [sys.executable, "-c", script],
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError), open(ours, "rb", 0) as terminal:
        while True:
            shown += terminal.read(1 << 16)
    assert re.search(rb"epoch 1 .* \d+/\d+, .* left", shown)
    assert re.fullmatch(rb"[ -~]*--lr[ -~]*\n", python.communicate()[0])


def test_a_notebook_runs_ranks_and_shows_progress_and_the_report() -> None:
    cells = [
        "import nhop, torch\ntorch.ones(9, 9, device='cuda' if torch.cuda.is_available() else 'cpu').sum()",
        "nhop.train(ranks=4, epochs=2, hidden=8)",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    *streams, result = nbclient.NotebookClient(notebook, timeout=300).execute().cells[1].outputs
    assert "epoch   2" in "".join(stream.text for stream in streams)
    assert "Validation" in result.data["text/html"] and result.data["text/plain"].startswith("Run(accuracy")


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_manuals_python_runs(page: str, users: pd.DataFrame, follows: pd.DataFrame) -> None:
    root = Path(os.environ["NHOP_TEST_CHECKOUT"])
    blocks = re.findall(r"```python\n(.*?)```", (root / page).read_text(), re.S)
    assert len(blocks) > 1
    users.to_csv("users.csv", index=False)
    follows.to_csv("follows.csv", index=False)
    subprocess.run([sys.executable, "-c", "\n".join(blocks)], check=True, timeout=300)
