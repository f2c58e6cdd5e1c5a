"""Reads what nhop wrote with other projects' own code, and prints what they find as JSON."""

import csv
import json
import sys
from pathlib import Path

import numpy as np


def pyg(weights: str, data: str) -> object:
    import torch
    import torch_geometric
    from safetensors import safe_open
    from safetensors.torch import load_file

    with safe_open(weights, "pt") as file:
        spec = json.loads(file.metadata()["model"])
    model = torch.nn.Module()
    model.convs = torch.nn.ModuleList(
        getattr(torch_geometric.nn, spec["conv"])(**arguments) for arguments in spec["layers"]
    )
    model.load_state_dict(load_file(weights))

    offsets, sources = (np.load(f"{data}/{name}.npy").astype(np.int64) for name in ("offsets", "sources"))
    edges = torch.from_numpy(np.stack([sources, np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))]))
    x = torch.from_numpy(np.load(f"{data}/features.npy"))
    if spec["add_self_loops_first"]:
        edges, _ = torch_geometric.utils.add_self_loops(edges, num_nodes=len(x))
    for conv in model.convs[:-1]:
        x = getattr(torch.nn.functional, spec["activation"])(conv(x, edges))
    return model.convs[-1](x, edges).tolist()


def graphs(weights: str, data: str) -> object:
    import torch
    from nhop.exported import load

    names = ("offsets", "sources", "graph_nodes_offsets")
    offsets, sources, graph_offsets = (
        torch.from_numpy(np.load(f"{data}/{name}.npy").astype(np.int64)) for name in names
    )
    x, edge_attr = (torch.from_numpy(np.load(f"{data}/{name}.npy")) for name in ("features", "edge_features"))
    edges = torch.stack([sources, torch.repeat_interleave(offsets.diff())])
    return (
        load(weights)(x, edges, edge_attr, torch.repeat_interleave(graph_offsets.diff())).softmax(1).tolist()
    )


def tensorboard(run: str) -> object:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(run).Reload()
    return {tag: [[at.step, at.value] for at in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def faiss_lists() -> object:
    """Each user's ten best items that it has not rated."""
    import faiss

    users, items = (
        Path(f"{end}.ids.csv").read_text().split()[1:] for end in ("sources", "destinations")
    )
    seen = {tuple(row.split(",")[:2]) for row in Path("ratings.csv").read_text().split()}
    vectors = np.load("destinations.npy")
    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    rows = []
    for user, scores, places in zip(users, *index.search(np.load("sources.npy"), 20)):
        found = [(user, items[at], float(score)) for score, at in zip(scores, places)]
        rows += [row for row in found if row[:2] not in seen][:10]
    return rows


def tables(weights: str) -> object:
    import torch
    from nhop.exported import load

    with open("nodes.csv") as file:
        rows = list(csv.DictReader(file))
    with open("edges.csv") as file:
        edge_rows = list(csv.DictReader(file))
    nodes, links = ({name: [row[name] for row in all] for name in all[0]} for all in (rows, edge_rows))
    edges = torch.tensor([list(map(int, links[end])) for end in ("src", "dst")])
    model = load(weights)
    outputs = model(
        model.encode(nodes), edges, model.encode_edges(links) if model.spec["edge_columns"] else None
    )
    return (model.scorer(outputs, edges)[:, None] if model.spec["scorer"] else outputs.softmax(1)).tolist()


def save_splits() -> object:
    """Writes one split of links in each form that OGB and GraphBolt have, and names the folders."""
    import torch

    links, negatives = np.array([[1, 5], [2, 299]]), np.array([[7, 8], [9, 200]])
    non_links = np.stack([links[:, 0].repeat(2), negatives.ravel()], 1)
    pairs = {"edge": links, "year": np.array([1.5, 2.5]), "edge_neg": np.asfortranarray(non_links)}
    columns = torch.from_numpy(links).T
    lists = {
        "source_node": columns[0],
        "target_node": columns[1],
        "target_node_neg": torch.tensor(negatives).int(),
    }
    forms = {
        "arrays": (pairs, {}),
        "arrays-4": (pairs, {"pickle_protocol": 4}),
        "tensors": (lists, {}),
        "old-tensors": (lists, {"_use_new_zipfile_serialization": False}),
    }
    for name, (split, how) in forms.items():
        for folder in ("raw", "split/time"):
            Path(name, folder).mkdir(parents=True)
        for file, text in (("edge", "0,1\n"), ("num-node-list", "300\n"), ("num-edge-list", "1\n")):
            Path(name, "raw", f"{file}.csv").write_text(text)
        for part in ("train", "valid", "test"):
            torch.save(split, f"{name}/split/time/{part}.pt", **how)

    order = [2, 4, 0, 1, 3, 5]
    arrays = {
        "seeds": np.concatenate([links, non_links]),
        "labels": [1, 1, 0, 0, 0, 0],
        "indexes": [0, 1, 0, 0, 1, 1],
    }
    Path("graphbolt").mkdir()
    np.save("graphbolt/edges.npy", np.array([[0, 1, 2], [1, 2, 3]]))
    for name, values in arrays.items():
        np.save(f"graphbolt/{name}.npy", np.array(values)[order])
    part = [{"data": [{"name": name, "format": "numpy", "path": f"{name}.npy"} for name in arrays]}]
    graph = {"nodes": [{"num": 300}], "edges": [{"format": "numpy", "path": "edges.npy"}]}
    metadata = {"graph": graph, "tasks": [{"validation_set": part, "test_set": part}]}
    Path("graphbolt/metadata.yaml").write_text(json.dumps(metadata))
    return [*forms, "graphbolt"]


if __name__ == "__main__":
    reader, *paths = sys.argv[1:]
    readers = {
        "pyg": lambda: [pyg(path, paths[0]) for path in paths[1:]],
        "graphs": lambda: [graphs(path, paths[0]) for path in paths[1:]],
        "tables": lambda: [tables(path) for path in paths],
        "tensorboard": lambda: tensorboard(*paths),
        "faiss": faiss_lists,
        "save_splits": save_splits,
    }
    print(json.dumps(readers[reader]()))
