"""Time an epoch on rel-f1's driver-dnf, in turn with the same network in PyG on the same encoded rows."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from bench_time import CORES, JEMALLOC, report_of
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.loader import NeighborLoader
from torch_geometric.utils import scatter

BATCH, FANOUTS, HIDDEN, BASES, DROPOUT, EPOCHS = 256, (30, 2), 64, 30, 0.1, 2
SCALES = 4.0 ** -torch.arange(12)
RANKS = torch.tensor([1.0, 4.0, 16.0])
BAND_STARTS = torch.tensor([1, 3, 10])
BANDS = len(BAND_STARTS) + 1
# A time before any example's, for the rows that have none.
ALWAYS = -(2**62)

EdgeType = tuple[str, str, str]
Rows = dict[str, Tensor]


def read(folder: Path) -> tuple[HeteroData, Tensor, Tensor, Tensor]:
    """What nhop stored: the graph, and each training example's driver, time and class."""

    def load(name: str) -> Tensor:
        array = np.load(folder / f"{name}.npy")
        return torch.from_numpy(array if array.dtype == np.float32 else array.astype(np.int64))

    manifest, data, firsts, first = json.loads((folder / "dataset.json").read_text()), HeteroData(), {}, 0
    times = load("node_times").clamp(min=ALWAYS)
    for number, nodes in enumerate(manifest["node_types"]):
        data[nodes["name"]].x = load(f"features_{number}")
        data[nodes["name"]].time = times[first : first + nodes["count"]]
        firsts[nodes["name"]], first = first, first + nodes["count"]
    links, names = load("event_links"), manifest["edges"]["relation_names"]
    for number, name in enumerate(names[: len(names) // 2]):
        child, key, parent = name.split(":")
        ends = (
            links[links[:, 2] == number, :2] - torch.tensor([firsts[child], firsts[parent]])
        ).T.contiguous()
        data[child, key, parent].edge_index, data[parent, f"rev_{key}", child].edge_index = ends, ends.flip(0)
    train = load("train")
    drivers = load("example_links")[train, 0] - firsts["drivers"]
    return data, drivers, load("example_times")[train], load("labels")[train, 0].long()


class Layer(nn.Module):
    """R-GCN over bands of recency, with a layer norm. It computes only the rows that are still needed."""

    def __init__(self, relations: int) -> None:
        super().__init__()
        self.bases = nn.Parameter(torch.randn(BASES, HIDDEN * HIDDEN) / HIDDEN**0.5)
        self.coefficients = nn.Parameter(torch.randn(relations * BANDS, BASES) / BASES**0.5)
        self.root, self.norm = nn.Linear(HIDDEN, HIDDEN), nn.LayerNorm(HIDDEN)

    def forward(
        self, x: Rows, edges: dict[EdgeType, tuple[int, Tensor, Tensor]], needed: dict[str, int]
    ) -> Rows:
        weights = (self.coefficients @ self.bases).view(-1, BANDS * HIDDEN, HIDDEN).unbind()
        sums = {kind: self.root(x[kind][:count]) for kind, count in needed.items() if count}
        for (source, _, target), (relation, sources, slots) in edges.items():
            means = scatter(
                x[source].index_select(0, sources), slots, dim_size=needed[target] * BANDS, reduce="mean"
            )
            sums[target] = torch.addmm(sums[target], means.view(-1, BANDS * HIDDEN), weights[relation])
        return {kind: F.dropout(self.norm(rows).relu_(), DROPOUT) for kind, rows in sums.items()}


class Network(nn.Module):
    """nhop's, but for each row's counts of earlier edges, which PyG's loader does not give."""

    def __init__(self, data: HeteroData, span: float) -> None:
        super().__init__()
        self.relations, self.span = data.edge_types, span
        self.inputs = nn.ModuleDict({kind: nn.Linear(x.size(1), HIDDEN) for kind, x in data.x_dict.items()})
        self.context = nn.Linear(len(SCALES) + len(RANKS) + len(self.relations), HIDDEN)
        self.layers = nn.ModuleList(Layer(len(self.relations)) for _ in FANOUTS)
        self.head = nn.Sequential(
            nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Dropout(DROPOUT), nn.Linear(HIDDEN, 2)
        )

    def forward(self, batch: Any) -> Tensor:
        nows, edges = batch["drivers"].seed_time, {}
        above = {
            kind: torch.zeros(len(x), len(RANKS) + len(self.relations)) for kind, x in batch.x_dict.items()
        }
        for relation, kind in enumerate(self.relations):
            sources, targets = batch[kind].edge_index
            if len(sources):
                counts = targets.unique_consecutive(return_counts=True)[1]
                ranks = counts.cumsum(0).repeat_interleave(counts) - 1 - torch.arange(len(sources))
                above[kind[0]][sources, : len(RANKS)] = RANKS / (RANKS + ranks[:, None])
                above[kind[0]][sources, len(RANKS) + relation] = 1
                edges[kind] = (
                    relation,
                    sources,
                    targets * BANDS + torch.bucketize(ranks, BAND_STARTS, right=True),
                )
        x = {}
        for kind, rows in batch.node_items():
            if len(rows.x):
                ages = (nows[rows.batch] - rows.time).float()[:, None] / self.span
                context = self.context(torch.cat([SCALES / (SCALES + ages), above[kind]], 1))
                x[kind] = (self.inputs[kind](rows.x) + context).relu_()
        for hops, layer in zip(range(len(FANOUTS), 0, -1), self.layers, strict=True):
            kept = {
                kind: (relation, sources[:count], slots[:count])
                for kind, (relation, sources, slots) in edges.items()
                if (count := sum(batch[kind].num_sampled_edges[:hops]))
            }
            x = layer(
                x, kept, {kind: sum(rows.num_sampled_nodes[:hops]) for kind, rows in batch.node_items()}
            )
        logits: Tensor = self.head(x["drivers"])
        return logits


def time_pyg(folder: Path, workers: int) -> None:
    """Prints the last epoch's seconds and loss."""
    torch.set_num_threads(max(CORES - workers, 1))
    data, drivers, times, classes = read(folder)
    loader = NeighborLoader(
        data,
        list(FANOUTS),
        ("drivers", drivers),
        times - 1,
        time_attr="time",
        temporal_strategy="last",
        batch_size=BATCH,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
    )
    network = Network(data, float(times.max() - times.min()))
    optimiser = torch.optim.AdamW(network.parameters(), 0.003, weight_decay=0, fused=True)
    for _ in range(EPOCHS):
        start, total = time.perf_counter(), 0.0
        for batch in loader:
            loss = F.cross_entropy(network(batch), classes[batch["drivers"].input_id])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.item()
    print(json.dumps({"seconds": time.perf_counter() - start, "train_loss": total / len(loader)}))


def compare(source: Path, nhop: Path, rounds: int, scratch: Path) -> None:
    data, run = scratch / "data", scratch / "run"
    examples = ",".join(str(source / f"tasks/driver-dnf/{part}.csv") for part in ("train", "val", "test"))
    report_of(
        nhop,
        "import",
        source,
        "--examples",
        examples,
        "--entity",
        "drivers",
        "--label",
        "did_not_finish",
        "--json",
        "--out",
        data,
    )
    flags = (
        f"--batch-size {BATCH} --fanouts {FANOUTS[0]},{FANOUTS[1]} --hidden {HIDDEN} --bases {BASES} "
        f"--dropout {DROPOUT} --epochs {EPOCHS} --lr-schedule constant --force --json"
    )
    runs: list[list[Any]] = [[], [], []]
    for _ in range(rounds):
        report_of(nhop, "train", data, *flags.split(), "--out", run)
        runs[0].append(json.loads((run / "metrics.jsonl").read_text().splitlines()[-1]))
        for workers in (0, 1):
            runs[1 + workers].append(
                report_of(sys.executable, "-B", __file__, data, "--workers", workers, env=JEMALLOC)
            )
    ours, *peers = (statistics.median(1e3 * epoch["seconds"] for epoch in own) for own in runs)
    print("| Work | nhop ms | PyG ms | Speed | Goal | Training loss: nhop, PyG |")
    print("|---|---|---|---|---|---|")
    print(
        f"| Epoch on rel-f1 | {ours:.0f} | {min(peers):.0f} | **{min(peers) / ours:.2f}x** | 5x "
        f"| {runs[0][0]['train_loss']:.3f}, {runs[1][0]['train_loss']:.3f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="rel-f1; with --workers, the data set that nhop made of it")
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--nhop", type=Path, help="compare with this program")
    choice.add_argument("--workers", type=int, help="only time PyG, with so many sampling processes")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.nhop:
        with tempfile.TemporaryDirectory() as scratch:
            compare(args.folder, args.nhop, args.rounds, Path(scratch))
    else:
        time_pyg(args.folder, args.workers)


if __name__ == "__main__":
    main()
