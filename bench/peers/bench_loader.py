"""Time nhop.pyg's NeighborLoader against PyG's, alone and in a script that differs only in its import.

Each run is a process of its own, and nhop must be importable. Memory is the peak of the proportional set
sizes of that process and its workers together. The result is rows for docs/performance.md.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import psutil
import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import common
from common import Args, Report

FANOUTS, BATCH_SIZE, WARMUP = [10, 10, 10], 1024, 4
OURS, THEIRS = "nhop.pyg", "torch_geometric.loader"


def make_loader(args: Args, data: Data, split: str) -> Any:
    workers = {"num_workers": args.workers, "persistent_workers": args.workers > 0}
    return importlib.import_module(args.library).NeighborLoader(
        data,
        FANOUTS,
        common.load(args, f"{split}_seeds"),
        batch_size=BATCH_SIZE,
        shuffle=split == "train",
        **workers,
    )


def load_batches(args: Args, data: Data) -> Report:
    """Seconds for a batch, over an epoch after the first few batches."""
    loader = make_loader(args, data, "train")
    for _ in islice(loader, WARMUP):
        pass
    start, edges = common.now(args), [batch.num_edges for batch in loader]
    return {"seconds": (common.now(args) - start) / len(edges), "edges": sum(edges) / len(edges)}


def run_script(args: Args, data: Data) -> Report:
    """Seconds from making the loaders to the validation accuracy, as PyG's examples go about it."""
    start = common.now(args)
    train, valid = make_loader(args, data, "train"), make_loader(args, data, "valid")
    model = GraphSAGE(data.num_features, args.hidden, len(FANOUTS), int(data.y.max()) + 1).to(args.device)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)

    def forward(batch: Data) -> tuple[torch.Tensor, torch.Tensor]:
        batch = batch.to(args.device)
        hops = {
            "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
            "num_sampled_edges_per_hop": batch.num_sampled_edges,
        }
        return model(batch.x, batch.edge_index, **hops)[: batch.batch_size], batch.y[: batch.batch_size]

    for _ in range(args.epochs):
        for batch in train:
            optimiser.zero_grad()
            F.cross_entropy(*forward(batch)).backward()
            optimiser.step()
    with torch.no_grad():
        hits = torch.cat([outputs.argmax(1) == labels for outputs, labels in map(forward, valid)])
    return {"accuracy": hits.float().mean().item(), "seconds": common.now(args) - start}


def measure(args: Args, what: str, library: str, workers: int) -> Report:
    flags = {
        "what": what,
        "library": library,
        "workers": workers,
        "device": args.device,
        "hidden": args.hidden,
    }
    command = [sys.executable, __file__, str(args.data), f"--epochs={args.epochs}"]
    process, peak = (
        psutil.Popen([*command, *(f"--{k}={v}" for k, v in flags.items())], stdout=subprocess.PIPE),
        0,
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children()]))
        time.sleep(0.25)
    if process.returncode != 0:
        sys.exit(f"{library} failed with {workers} workers")
    report = json.load(process.stdout) | {"workers": workers, "mib": peak >> 20}
    print(what, library, report, file=sys.stderr)
    return report


def compare(args: Args, what: str) -> tuple[Report, Report]:
    """The medians of nhop as it comes, and of PyG with the number of workers that wins a first round."""
    cores = len(os.sched_getaffinity(0))
    counts = sorted({0, 1, cores // 2, cores, cores + 1} if what == "batches" else {0, 1, cores // 2, cores})
    best = min((measure(args, what, THEIRS, count) for count in counts), key=lambda run: run["seconds"])
    runs = [[measure(args, what, OURS, 0)], [best]]
    for _ in range(args.rounds - 1):
        runs[1].append(measure(args, what, THEIRS, best["workers"]))
        runs[0].append(measure(args, what, OURS, 0))
    ours, theirs = (sorted(each, key=lambda run: run["seconds"])[len(each) // 2] for each in runs)
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="output of make_graph.py")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--what", choices=["batches", "script"], help="[default: both]")
    parser.add_argument(
        "--library", choices=[OURS, THEIRS], help="make one run of this, and print it as JSON"
    )
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=3, help="of the script")
    parser.add_argument("--hidden", type=int, default=64)
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cpu", help="where the data and the model are"
    )
    args = parser.parse_args()
    if args.library:
        torch.manual_seed(0)
        data = Data(
            common.load(args, "feat"), common.load(args, "edges").long(), y=common.load(args, "labels")
        )
        print(json.dumps((run_script if args.what == "script" else load_batches)(args, data.to(args.device))))
        return
    for what in [args.what] if args.what else ["batches", "script"]:
        ours, theirs = compare(args, what)
        if what == "batches":
            name, goal, cells = (
                "PyG's loader: a batch",
                "4x",
                [f"{1e3 * run['seconds']:.1f} ms" for run in (ours, theirs)],
            )
        else:
            name, goal = "PyG's loader: a whole script", ""
            cells = [f"{run['seconds']:.1f} s, accuracy {run['accuracy']:.3f}" for run in (ours, theirs)]
        print(
            f"| {name} | {cells[0]} | {cells[1]} | {theirs['workers']} "
            f"| **{theirs['seconds'] / ours['seconds']:.2f}x** | {goal} | {ours['mib']}, {theirs['mib']} |"
        )


if __name__ == "__main__":
    main()
