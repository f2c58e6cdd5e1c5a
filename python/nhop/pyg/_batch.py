"""From a sampled subgraph to the `Data` or `HeteroData` that PyG's loaders yield."""

import copy
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader.utils import index_select
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from ._graph import Graph

_STRUCTURE = ("num_nodes", "edge_index", "adj_t")


@dataclass
class Part:
    """What a subgraph has of one type of node or edge."""

    ids: Tensor | None
    links: Tensor
    """Of nodes, the seed that each belongs to if subgraphs are disjoint. Of edges, their `edge_index`."""
    per_hop: list[int] | None
    gathered: dict[str, Tensor] = field(default_factory=dict)


def stores_of(data: Data | HeteroData, graph: Graph) -> list[Any]:
    """The store of each type of node, and then of each type of edge."""
    return [data[key] for key in graph.node_types + graph.edge_types] if graph.is_typed else data.stores * 2


def attributes_of(data: Data | HeteroData, graph: Graph) -> list[dict[str, tuple[Any, int]]]:
    """For each of those stores, the values that have an entry for each node or edge, and on which axis."""
    return [
        {
            key: (value, data.__cat_dim__(key, value, store))
            for key, value in store.items()
            if key not in _STRUCTURE
            and (store.is_node_attr if at < len(graph.node_types) else store.is_edge_attr)(key)
        }
        for at, store in enumerate(stores_of(data, graph))
    ]


def make_bidirectional(graph: Graph, parts: list[Part]) -> None:
    """Gives the edges of `parts` their reverses, by PyG's own rules."""
    edges = dict(zip(graph.edge_types, parts[len(graph.node_types) :], strict=True))
    lists: list[dict[Any, Any]] = [{key: part.links[end] for key, part in edges.items()} for end in (0, 1)]
    lists.append({key: part.ids for key, part in edges.items()})
    if graph.is_typed:
        both = HeteroSamplerOutput({}, *lists).to_bidirectional()
        rows, columns, ids = both.row, both.col, both.edge
    else:
        both = SamplerOutput(parts[0].ids, *(each[None] for each in lists)).to_bidirectional()
        rows, columns, ids = {None: both.row}, {None: both.col}, {None: both.edge}
    for key, part in edges.items():
        part.ids, part.links, part.gathered = ids[key], torch.stack([rows[key], columns[key]]), {}
    for part in parts:
        part.per_hop = None


def put(store: Any, key: str, value: Any) -> None:
    """Sets an attribute, or with `None` removes it."""
    if value is not None:
        store[key] = value
    elif key in store:
        del store[key]


def _rows(value: Any, ids: Tensor | None, axis: int) -> Any:
    device = getattr(value, "device", "cpu")
    return None if ids is None else index_select(value, ids.to(device), axis)


def assemble(
    data: Data | HeteroData, graph: Graph, attributes: list[dict[str, tuple[Any, int]]], parts: list[Part]
) -> Data | HeteroData:
    """A copy of `data` that holds only the subgraph `parts`."""
    batch, first_edges = copy.copy(data), len(graph.node_types)
    stores = stores_of(batch, graph)
    for store, part, own in zip(stores, parts, attributes, strict=True):
        for key, (value, axis) in own.items():
            put(store, key, part.gathered[key] if key in part.gathered else _rows(value, part.ids, axis))

    for store, part in zip(stores[:first_edges], parts, strict=False):
        assert part.ids is not None
        if "num_nodes" in store:
            store.num_nodes = len(part.ids)
        if "n_id" not in store:
            store.n_id = part.ids.cpu()
        put(store, "batch", part.links if graph.disjoint else None)
        put(store, "num_sampled_nodes", None if graph.induced else part.per_hop)

    for edge_type, store, part in zip(
        graph.edge_types, stores[first_edges:], parts[first_edges:], strict=True
    ):
        if "edge_index" in store:
            store.edge_index = part.links.to(store.edge_index.device, store.edge_index.dtype)
        if "adj_t" in store:
            whole, (columns, rows) = store.adj_t, part.links.to(store.adj_t.device())
            values = None if whole.storage.value() is None else _rows(whole.storage.value(), part.ids, 0)
            sizes = tuple(len(stores[end].n_id) for end in reversed(graph.ends_of(edge_type)))
            store.adj_t = type(whole)(
                row=rows, col=columns, value=values, sparse_sizes=sizes, trust_data=True
            )
        if "e_id" not in store and part.ids is not None:
            store.e_id = part.ids.cpu()
        put(store, "num_sampled_edges", None if graph.induced else part.per_hop)
    return batch
