"""Time sampling from the past, in turn with PyG's NeighborLoader and `time_attr`, on generated events."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

NODES, EVENTS = 250_000, 5_000_000
BATCH, FANOUTS = 1024, (10, 10)
CORES = len(os.sched_getaffinity(0))
# The allocator and settings with which PyG is fastest.
JEMALLOC = {
    "LD_PRELOAD": "libjemalloc.so.2",
    "MALLOC_CONF": "oversize_threshold:0,dirty_decay_ms:-1,muzzy_decay_ms:-1,thp:always",
}


def report_of(*command: object, env: dict[str, str] | None = None) -> Any:
    """The JSON that a command prints."""
    words = [str(word) for word in command]
    done = subprocess.run(words, env=os.environ | (env or {}), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return json.loads(done.stdout)


def generate(folder: Path, nhop: Path) -> None:
    """Undirected events in order of time, among nodes of which a few are far busier than the rest."""
    folder.mkdir(exist_ok=True)
    ends = (NODES * np.random.default_rng(0).random((2, EVENTS)) ** 2).astype(np.int64)
    np.save(folder / "ends.npy", ends)
    rows = (f"{source},{target},{at}\n" for at, (source, target) in enumerate(ends.T.tolist()))
    (folder / "events.csv").write_text("src,dst,time\n" + "".join(rows))
    report_of(
        nhop,
        "import",
        "--edges",
        folder / "events.csv",
        "--time",
        "time",
        "--undirected",
        "--json",
        "--out",
        folder / "data",
    )
    (folder / "events.csv").unlink()


def time_pyg(folder: Path, strategy: str, steps: int) -> None:
    """A batch is the sources of training events, each just before its own. Prints the best figures."""
    import torch
    from torch_geometric.data import Data
    from torch_geometric.loader import NeighborLoader
    from torch_geometric.sampler import NeighborSampler

    ends, times = torch.from_numpy(np.load(folder / "ends.npy")), torch.arange(EVENTS)
    data = Data(edge_index=torch.cat([ends, ends.flip(0)], 1), edge_time=times.repeat(2), num_nodes=NODES)
    sampler = NeighborSampler(data, list(FANOUTS), time_attr="edge_time", temporal_strategy=strategy)
    train, figures = EVENTS * 7 // 10, []
    for workers in (0, CORES):
        torch.set_num_threads(1 if workers else CORES)
        batches = iter(
            NeighborLoader(
                data,
                list(FANOUTS),
                ends[0, :train],
                times[:train] - 1,
                time_attr="edge_time",
                neighbor_sampler=sampler,
                batch_size=BATCH,
                shuffle=True,
                num_workers=workers,
            )
        )
        sum(1 for _ in islice(batches, 6))
        start = time.perf_counter()
        edges = sum(batch.num_edges for batch in islice(batches, steps))
        figures.append(
            {"batches_per_s": steps / (time.perf_counter() - start), "sampled_edges": edges / steps}
        )
        del batches
    print(json.dumps(max(figures, key=lambda figure: figure["batches_per_s"])))


def compare(folder: Path, nhop: Path, rounds: int) -> None:
    if not (folder / "data").exists():
        generate(folder, nhop)
    print("| Work | nhop ms | PyG ms | Speed | Goal | Edges a batch: nhop, PyG |")
    print("|---|---|---|---|---|---|")
    for past, strategy in (("latest", "last"), ("uniform", "uniform")):
        flags = f"--what sample --past {past} --batch-size {BATCH} --steps 400"
        flags += f" --fanouts {FANOUTS[0]},{FANOUTS[1]}"
        runs = [
            (
                report_of(nhop, "bench", "--data", folder / "data", *flags.split()),
                report_of(sys.executable, "-B", __file__, folder, "--strategy", strategy, env=JEMALLOC),
            )
            for _ in range(rounds)
        ]
        ours, peer = (statistics.median(1e3 / run[side]["batches_per_s"] for run in runs) for side in (0, 1))
        edges = ", ".join(f"{report['sampled_edges']:,.0f}" for report in runs[0])
        print(f"| Timed sampling, {past} | {ours:.2f} | {peer:.1f} | **{peer / ours:.2f}x** | 8x | {edges} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder for the events")
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--nhop", type=Path, help="compare with this program")
    choice.add_argument("--strategy", choices=["last", "uniform"], help="only time PyG")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.nhop:
        compare(args.folder, args.nhop, args.rounds)
    else:
        time_pyg(args.folder, args.strategy, 60)


if __name__ == "__main__":
    main()
