"""Compare `nhop explain` with PyG's GNNExplainer, on the same trained model and the same graphs.

`data` is TU's Mutagenicity with PGExplainer's marks. The other set is generated. nhop's time is that of a
whole command, and GNNExplainer has the best of several settings. The result is rows for docs/performance.md.
"""

import csv
import sys
import tempfile
import time
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.stats import rankdata
from torch_geometric.explain import Explainer, GNNExplainer

import race

GRAPHS = 250
# Its epochs and its rate. The first are its defaults.
SETTINGS = [(100, 0.01), (30, 0.1), (100, 0.1)]


class Graph(NamedTuple):
    name: str
    nodes: list[str]
    x: torch.Tensor
    edges: np.ndarray  # each once, as two positions among the nodes
    edge_features: torch.Tensor
    marks: np.ndarray


def auc(graphs: Sequence[Graph], scores: Iterable[Sequence[float]]) -> float:
    marks, ranks = np.concatenate([graph.marks for graph in graphs]), rankdata(np.concatenate(list(scores)))
    return float((ranks[marks].mean() - (marks.sum() + 1) / 2) / (~marks).sum())


def mutagens(folder: Path) -> list[Graph]:
    """Evenly spaced ones, of those that have a marked group."""

    def read(name: str) -> np.ndarray:
        return np.loadtxt(next(folder.glob(f"*_{name}.txt*")), int, delimiter=",")

    edges, marks, bonds, homes, atoms, labels = map(
        read, ["A", "edge_gt", "edge_labels", "graph_indicator", "node_labels", "graph_labels"]
    )
    of_edges, graphs = homes[edges[:, 0] - 1], []
    wanted = [graph for graph in np.unique(of_edges[marks == 1]) if labels[graph - 1] == 0]
    for graph in wanted[:: len(wanted) // GRAPHS][:GRAPHS]:
        nodes, own = np.flatnonzero(homes == graph), (of_edges == graph) & (edges[:, 0] < edges[:, 1])
        x, features = torch.eye(atoms.max() + 1)[atoms[nodes]], torch.eye(3)[bonds[own]]
        names = [str(node + 1) for node in nodes]
        graphs.append(Graph(str(graph), names, x, edges[own] - 1 - nodes[0], features, marks[own] == 1))
    return graphs


def plant(folder: Path) -> list[tuple[Graph, dict[str, np.ndarray]]]:
    """Random trees with a house on each.

    Its nodes are charged in every other graph, and else as many of the tree's.
    """
    rng, house, graphs = (
        np.random.default_rng(0),
        [(20, 21), (21, 22), (22, 23), (23, 20), (24, 20), (24, 21)],
        [],
    )
    tables: dict[str, list[Sequence[object]]] = {"edges": [], "nodes": [], "labels": []}
    for number in range(1000):
        edges = np.array(
            [*((node, rng.integers(node)) for node in range(1, 20)), (22, rng.integers(20)), *house]
        )
        columns = dict(
            zip(["mass", "charge", "age", "size"], rng.standard_normal((4, 25)).round(3), strict=True)
        )
        charged = range(20, 25) if number % 2 else rng.choice(20, 5, replace=False)
        columns["charge"] = columns["charge"] / 4 + 3 * np.isin(range(25), charged)
        tables["edges"] += [(number, *edge) for edge in edges]
        tables["nodes"] += [(number, *row) for row in zip(range(25), *columns.values(), strict=True)]
        tables["labels"].append((number, number % 2))
        nodes, none = list(map(str, range(25))), torch.empty(len(edges), 0)
        graphs.append((Graph(str(number), nodes, none, edges, none, edges.min(1) >= 20), columns))
    headers = {"edges": ["src", "dst"], "nodes": ["id", *columns], "labels": ["toxic"]}
    for name, rows in tables.items():
        with open(folder / f"{name}.csv", "w", newline="") as file:
            csv.writer(file).writerows([["graph", *headers[name]], *rows])
    return graphs[1::2][:GRAPHS]


def by_nhop(nhop: race.Nhop, graphs: Sequence[Graph]) -> tuple[float, float, list[Any]]:
    start = time.perf_counter()
    found = nhop.call("explain", nhop.run, "--top", 1000, "--ids", ",".join(graph.name for graph in graphs))
    seconds, scores = time.perf_counter() - start, []
    for graph, one in zip(graphs, found["explanations"], strict=True):
        known = {frozenset([edge["source"], edge["target"]]): edge["importance"] for edge in one["edges"]}
        scores.append([known[frozenset(graph.nodes[end] for end in edge)] for edge in graph.edges])
    return seconds, auc(graphs, scores), found["explanations"]


def by_pyg(model: Any, graphs: Sequence[Graph], epochs: int, lr: float) -> tuple[float, float]:
    task = {"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"}
    explainer = Explainer(model, GNNExplainer(epochs, lr), "model", task, edge_mask_type="object")
    encode, start, scores = type(model)._input, time.perf_counter(), []
    torch.manual_seed(0)
    for graph in graphs:
        edges = torch.from_numpy(np.concatenate([graph.edges, graph.edges[:, ::-1]]).T)
        # It is spared encoding the graph in each of its epochs.
        x = encode(model, graph.x, edges)
        model._input = lambda x, _: x
        mask = explainer(x, edges, edge_attr=graph.edge_features.repeat(2, 1)).edge_mask
        scores.append(mask.view(2, -1).mean(0).tolist())
    return time.perf_counter() - start, auc(graphs, scores)


def compare(name: str, nhop: race.Nhop, model: Any, graphs: Sequence[Graph], rounds: int) -> list[Any]:
    model.spec["undirected"] = False
    ours, theirs = [], []
    for turn in range(max(rounds, len(SETTINGS))):
        ours.append(by_nhop(nhop, graphs))
        theirs += [(*by_pyg(model, graphs, *settings), settings) for settings in SETTINGS[turn : turn + 1]]
    print(name, theirs, file=sys.stderr)
    seconds, score, explanations = sorted(ours, key=lambda run: run[0])[len(ours) // 2]
    cells = [f"AUC {best:.3f} in {time:.1f} s ({time / seconds:.1f}x)" for time, best, _ in theirs]
    best = max(range(len(theirs)), key=lambda at: theirs[at][1])
    print(
        f"| Explaining {name} | AUC {score:.3f} in {seconds:.2f} s | {cells[0]} | {cells[best]} |", flush=True
    )
    return explanations


def main() -> None:
    args = race.arguments(__doc__)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # Its fastest, on graphs this small.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        nhop = race.Nhop(args.nhop, [], folder / "run")
        nhop.call("train", args.data, "--out", nhop.run)
        compare("Mutagenicity", nhop, nhop.in_pyg(), mutagens(args.data), args.rounds)

        planted = plant(folder)
        tables = [
            word for table in ("edges", "nodes", "labels") for word in (f"--{table}", folder / f"{table}.csv")
        ]
        nhop.call("train", *tables, "--graph", "graph", "--undirected", "--out", nhop.run, "--force")
        model = nhop.in_pyg()
        graphs = [graph._replace(x=model.encode(columns)) for graph, columns in planted]
        explanations = compare("planted motifs", nhop, model, graphs, args.rounds)
        first = sum(one["features"][0]["column"] == "charge" for one in explanations)
        print(f"The deciding column is first in {first} of {len(explanations)} graphs.")


if __name__ == "__main__":
    main()
