"""Time a whole run, from a stored data set to every node's prediction, against DGL and PyG.

Each side trains the network of nhop's defaults until its exact validation accuracy reaches the mark. nhop has
its default flags, and the fewest epochs that get there; its time is that of a whole command. A peer's scoring
between epochs, and its exit, are off the clock. `data` holds the graphs. The result is rows for
docs/performance.md.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from subprocess import PIPE
from typing import Any, NamedTuple

import race

PEERS = {"dgl": "DGL", "pyg": "PyG"}
EPOCHS = [1, 2, 3, 4, 6, 8, 10]
# On a whole graph an epoch is one step. With fewer epochs than its default, nhop would choose other flags.
WHOLE_EPOCHS = [44, 56, 72, 92, 116, 148, 200, 252, 320, 400, 500]
WHOLE_FLAGS = ["--whole-graph", "--batch-size", "1000000000"]


class Case(NamedTuple):
    # The peers' best validation accuracy in the runs that chose their flags, less 0.3 points.
    mark: float
    flags: dict[str, str]
    is_whole: bool = True


CASES = {
    "medium": Case(
        0.838,
        {"pyg": "--batch-size 512 --lr 0.003 --adj sparse", "dgl": "--batch-size 1024 --lr 0.003"},
        False,
    ),
    "photo": Case(0.958, {"dgl": "--lr 0.005", "pyg": "--lr 0.005 --adj sparse"}),
    "tolokers": Case(0.812, {"dgl": "--lr 0.005", "pyg": "--lr 0.02 --adj sparse"}),
    "minesweeper": Case(0.918, {"pyg": "--lr 0.02 --adj sparse", "dgl": "--lr 0.02"}),
}


class Finish(NamedTuple):
    start_s: float
    train_s: float
    infer_s: float
    valid: float
    test: float

    def seconds(self) -> float:
        return self.start_s + self.train_s + self.infer_s

    def cell(self) -> str:
        parts = " + ".join(f"{part:.1f}" for part in self[:3])
        return f"{parts} = {self.seconds():.1f} s; valid {self.valid:.3f}, test {self.test:.3f}"


def by_nhop(nhop: race.Nhop, *flags: object) -> Finish:
    out = nhop.run.with_suffix(".npy")
    words = nhop.program, "--json", "train", *nhop.data, "--out", nhop.run, "--force", "--predictions", out
    start, ends = time.perf_counter(), {}
    with subprocess.Popen(
        [str(word) for word in (*words, *flags)], stdout=PIPE, stderr=PIPE, text=True, env=race.ENVIRONMENT
    ) as process:
        for line in process.stderr or []:
            ends[line.split()[0]] = time.perf_counter() - start
        report = json.loads("".join(process.stdout or []))
    ready, trained = ends["on"], ends["epoch"]
    return Finish(
        ready, trained - ready, time.perf_counter() - start - trained, report["valid"], report["test"]
    )


def network(settings: dict[str, Any]) -> str:
    """The peers' flags for the network of a run."""
    flags = " ".join(f"--{key} {settings[key]}" for key in ("hidden", "dropout", "input-dropout"))
    layers = len(settings["fanouts"])
    if not settings["whole-graph"]:
        return f"{flags} --fanouts {','.join(['10'] * layers)} --epochs 10 --eval-every 1"
    return (
        f"{flags} --fanouts={','.join(['-1'] * layers)} --blocks --batch-size 0 --epochs 600 --eval-every 5"
    )


def by_peer(peer: str, graph: Path, flags: str) -> Finish:
    script = Path(__file__).with_name(f"bench_{peer}.py")
    command = [str(word) for word in (graph.parent / peer / "bin/python", "-B", script, "--data", graph)]
    with tempfile.TemporaryDirectory() as folder:
        command += ["--what", "run", "--out", f"{folder}/out.npy", *flags.split()]
        report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    print(peer, graph.name, {key: report[key] for key in (*Finish._fields, "epochs")}, file=sys.stderr)
    return Finish(*(report[key] for key in Finish._fields))


def row(nhop: race.Nhop, graph: Path, case: Case, rounds: int) -> str:
    flags, tried = ([*WHOLE_FLAGS, "--epochs"], WHOLE_EPOCHS) if case.is_whole else (["--epochs"], EPOCHS)
    epochs = next((n for n in tried if by_nhop(nhop, *flags, n).valid >= case.mark), tried[-1])
    shared = f"{network(nhop.settings())} --target {case.mark}"
    # DGL converts a graph on its first run.
    if not (graph / "preprocessed").exists():
        by_peer("dgl", graph, f"{shared} --epochs 1")
    first: dict[str, Finish] = {}
    for peer, own in case.flags.items():
        arrived = [finish.seconds() for finish in first.values() if finish.valid >= case.mark]
        first[peer] = by_peer(peer, graph, f"{shared} {own} --seconds {min(arrived, default='inf')}")
    peer = min(first, key=lambda name: (first[name].valid < case.mark, first[name].seconds()))
    ours, theirs = [by_nhop(nhop, *flags, epochs)], [first[peer]]
    for _ in range(rounds - 1):
        theirs.append(by_peer(peer, graph, f"{shared} {case.flags[peer]}"))
        ours.append(by_nhop(nhop, *flags, epochs))
    # Of two, nhop's slower and the peer's faster.
    own_finish = sorted(ours, key=Finish.seconds)[rounds // 2]
    their_finish = sorted(theirs, key=Finish.seconds)[(rounds - 1) // 2]
    ratio = f"**{their_finish.seconds() / own_finish.seconds():.2f}x**"
    if own_finish.valid < case.mark:
        ratio = "not reached"
    elif their_finish.valid < case.mark:
        ratio = f"at least {ratio}"
    cells = f"{own_finish.cell()} | {PEERS[peer]} {their_finish.cell()}"
    return f"| Whole run on {graph.name} | {case.mark} | {cells} | {ratio} | 10x |"


def main() -> None:
    args = race.arguments(__doc__)
    for name, case in CASES.items():
        if not (args.data / name).exists():
            print(f"The whole run on {name} is skipped: it needs --real.")
            continue
        with tempfile.TemporaryDirectory() as folder:
            nhop = race.Nhop(args.nhop, [Path(folder, "data")], Path(folder, "run"))
            nhop.call("import", args.data / name, "--out", *nhop.data)
            print(row(nhop, args.data / name, case, args.rounds), flush=True)
            if not case.is_whole:
                alone = nhop.call("train", *nhop.data, "--model", "mlp", "--epochs", 3)
                print(f"Without the graph, `--model mlp` tests at {alone['test']:.3f}.")


if __name__ == "__main__":
    main()
