"""A seeded set of small graphs in TU's format, and the GIN that both peers train on it."""

import argparse
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import common
from common import Args, Batch, Report

# Shaped like PROTEINS: 39 nodes and 73 edges on average, 3 node labels and 2 classes.
GRAPHS, MEAN_NODES, KINDS, CLASSES = 4000, 39, 3, 2


def write(out: Path) -> None:
    rng = np.random.default_rng(0)
    sizes = 4 + rng.geometric(1 / (MEAN_NODES - 4), GRAPHS)
    homes, classes = np.repeat(np.arange(GRAPHS), sizes), rng.integers(CLASSES, size=GRAPHS)
    nodes = np.arange(len(homes))
    pairs = np.concatenate([np.stack([nodes[:-gap], nodes[gap:]], 1) for gap in (1, 2)])
    pairs = pairs[homes[pairs[:, 0]] == homes[pairs[:, 1]]]
    tables = {
        "A": 1 + np.concatenate([pairs, pairs[:, ::-1]]),
        "node_labels": rng.binomial(KINDS - 1, 0.45 + 0.1 * classes[homes]),
        "graph_labels": classes,
        "graph_indicator": 1 + homes,
    }
    out.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        np.savetxt(out / f"set_{name}.txt", table, "%d", ", ")


def read(args: Args) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Each graph's edges, features and class."""
    edges, kinds, classes, homes = (
        torch.from_numpy(np.loadtxt(args.data / f"set_{name}.txt", np.int64, delimiter=","))
        for name in ("A", "node_labels", "graph_labels", "graph_indicator"))
    edges = edges[edges[:, 1].argsort(stable=True)] - 1
    sizes = torch.bincount(homes)[1:]
    parts = edges.split(torch.bincount(homes[edges[:, 1]])[1:].tolist())
    features = F.one_hot(kinds).float().split(sizes.tolist())
    for part, first, x, y in zip(parts, sizes.cumsum(0) - sizes, features, classes):
        yield (part - first).T.contiguous(), x, y


class Gin(nn.Module):
    """The paper's network. A peer supplies `make`, and `convolve` and `pool` on its own batches."""

    def __init__(self, args: Args, make: Callable[[nn.Module], nn.Module],
                 convolve: Callable[[nn.Module, Any, Tensor], Tensor],
                 pool: Callable[[Any, Tensor], Tensor]) -> None:
        super().__init__()
        width, widths = args.hidden, [KINDS, *[args.hidden] * len(args.fanouts)]
        self.convs = nn.ModuleList(make(nn.Sequential(
            nn.Linear(fan_in, width, bias=False), nn.BatchNorm1d(width), nn.ReLU(inplace=True),
            nn.Linear(width, width, bias=False), nn.BatchNorm1d(width), nn.ReLU(inplace=True),
        )) for fan_in in widths[:-1])
        self.maps = nn.ModuleList(nn.Linear(fan_in, CLASSES) for fan_in in widths)
        self.convolve, self.pool, self.dropout = convolve, pool, nn.Dropout(args.dropout)

    def forward(self, graphs: list[Any], x: Tensor) -> Tensor:
        out = self.dropout(self.maps[0](self.pool(graphs[0], x)))
        for conv, linear in zip(self.convs, self.maps[1:]):
            x = self.convolve(conv, graphs[0], x)
            out = out + self.dropout(linear(self.pool(graphs[0], x)))
        return out


def train(args: Args, model: Gin, batches: Iterable[Batch]) -> Report:
    step = common.train_step(args, model.to(args.device))
    return common.time_batches(args, iter(batches), step)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    write(parser.parse_args().out)
