"""Reads what nhop wrote with other projects' own code, and prints what they find as JSON."""

import json
import sys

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
        getattr(torch_geometric.nn, spec["conv"])(**own) for own in spec["layers"]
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


def tensorboard(run: str) -> object:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(run).Reload()
    return {tag: [[own.step, own.value] for own in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


if __name__ == "__main__":
    reader, *paths = sys.argv[1:]
    print(
        json.dumps(
            tensorboard(*paths) if reader == "tensorboard" else [pyg(path, paths[0]) for path in paths[1:]]
        )
    )
