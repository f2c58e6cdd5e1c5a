"""Small random graphs with attributes of every kind, and comparing batches of them."""

from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData

NODES, EDGES = 60, 400
WRITES = ("author", "writes", "paper")


def _edges(sources: int, destinations: int, count: int) -> dict[str, Any]:
    ends = torch.stack([torch.randint(sources, (count,)), torch.randint(destinations, (count,))])
    return {
        "edge_index": ends,
        "edge_attr": torch.randn(count, 3),
        "edge_weight": torch.randint(4, (count,)).float(),
        "edge_time": torch.randperm(count) // 2,
    }


def plain() -> Data:
    torch.manual_seed(0)
    return Data(
        x=torch.randn(NODES, 8),
        half=torch.randn(NODES, 2, 3).bfloat16(),
        strided=torch.randn(5, NODES).T,
        array=np.arange(NODES * 3, dtype=np.int16).reshape(NODES, 3),
        y=torch.randint(4, (NODES,)),
        train_mask=torch.rand(NODES) < 0.5,
        time=torch.randperm(NODES) // 2,
        name="whole",
        **_edges(NODES, NODES, EDGES),
    )


def typed() -> HeteroData:
    torch.manual_seed(1)
    data = HeteroData()
    data["paper"].update({"x": torch.randn(NODES, 4), "time": torch.randperm(NODES) // 2})
    data["author"].num_nodes = 25
    data["venue"].x = torch.randn(3, 2)
    data["paper", "cites", "paper"].update(_edges(NODES, NODES, 150))
    data[WRITES].update(_edges(25, NODES, 120))
    data["paper", "rev_writes", "author"].update(_edges(NODES, 25, 130))
    return data


def assert_same(ours: Any, theirs: Any) -> None:
    """The same class, stores and attributes, with equal values of the same type on the same device."""
    assert type(ours) is type(theirs)
    for own, other in zip(ours.stores, theirs.stores, strict=True):
        assert set(own.keys()) == set(other.keys())
        for key, value in other.items():
            if isinstance(value, torch.Tensor):
                torch.testing.assert_close(own[key], value, rtol=0, atol=0, msg=key)
            else:
                assert own[key] == value, key
