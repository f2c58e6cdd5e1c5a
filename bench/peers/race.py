"""What the races to a score share. A side stops by its validation score, and is then tested once."""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
import tomllib
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# A peer is validated whenever it has trained this share of its whole allowance more.
BETWEEN_VALIDATIONS = 0.05
# The peers' allocator is not nhop's.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}


@dataclass
class Finish:
    seconds: float
    valid: float
    test: float

    def cell(self) -> str:
        return f"{self.seconds:.0f} s: valid {self.valid:.3f}, test {self.test:.3f}"


def arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("--nhop", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3, help="of all but the race, which is run once")
    return parser.parse_args()


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turn(rounds: int, *sides: Callable[[], float]) -> list[float]:
    """The median of the seconds that each side gives."""
    return [statistics.median(own) for own in zip(*([side() for side in sides] for _ in range(rounds)))]


class Nhop:
    """`nhop train` with the default flags for `data`, into the folder `run`."""

    def __init__(self, program: Path, data: Sequence[object], run: Path) -> None:
        self.program, self.data, self.run = program, data, run

    def call(self, *words: object) -> Any:
        command = [str(word) for word in (self.program, "--json", *words)]
        return json.loads(subprocess.run(command, check=True, capture_output=True, env=ENVIRONMENT).stdout)

    def train(self, *flags: object) -> Any:
        return self.call("train", *self.data, "--task", "link", "--out", self.run, *flags)

    def race(self, target: float) -> Finish:
        """Finds the first epoch that validates at `target`, and times a whole command that stops there."""
        epochs = 1
        while self.train("--epochs", epochs, "--lr-schedule", "constant", "--resume")["valid"] < target:
            epochs += 1
            if epochs > 30:
                sys.exit(f"nhop does not reach {target}")
        start = time.perf_counter()
        report = self.train("--epochs", epochs, "--lr-schedule", "constant", "--force")
        return Finish(time.perf_counter() - start, report["valid"], report["test"])

    def epoch_seconds(self) -> float:
        """Trains an epoch, and gives its time without start-up and scoring."""
        self.train("--epochs", 1, "--force")
        return float(json.loads((self.run / "metrics.jsonl").read_text())["seconds"])

    def in_pyg(self) -> Any:
        """The trained model, made of PyG's layers."""
        package = sys.modules.setdefault("nhop", types.ModuleType("nhop"))
        package.__path__ = [str(Path(__file__).parents[2] / "python" / "nhop")]
        weights = self.run.with_suffix(".safetensors")
        self.call("export", self.run, "--out", weights)
        return importlib.import_module("nhop.exported").load(weights).requires_grad_(False)

    def settings(self) -> dict[str, Any]:
        return tomllib.loads((self.run / "config.toml").read_text())


def race(steps: Iterator[object], score: Callable[[str], float], target: float, allowance: float) -> Finish:
    """Takes a peer's `steps` until it validates at `target` or has had its seconds. Scoring is not timed."""
    seconds, valid = 0.0, 0.0
    while valid < target and seconds < allowance:
        until = min(allowance, seconds + BETWEEN_VALIDATIONS * allowance)
        while seconds < until:
            seconds += timed(lambda: next(steps))
        valid = score("valid")
        print(f"{seconds:.0f} s: {valid:.4f}", file=sys.stderr)
    return Finish(seconds, valid, score("test"))


def race_row(name: str, ours: Finish, peers: dict[str, Finish], target: float, goal: int) -> str:
    arrived = [peer.seconds for peer in peers.values() if peer.valid >= target]
    ratio = f"**{min(arrived, default=goal * ours.seconds) / ours.seconds:.2f}x**"
    cells = "; ".join(f"{peer} {finish.cell()}" for peer, finish in peers.items())
    return f"| {name} | {ours.cell()} | {cells} | {'' if arrived else 'at least '}{ratio} | {goal}x |"


def row(name: str, ours: float, peer: str, theirs: float, goal: str = "") -> str:
    return f"| {name} | {ours:.1f} s | {peer} {theirs:.1f} s | **{theirs / ours:.2f}x** | {goal} |"
