"""The structure of the data, as the samplers take it. A `Data` has one type of each kind, `None`."""

from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler.base import NumNeighbors, SubgraphType

from . import _native

Ids: TypeAlias = NDArray[np.int64]


def whole_numbers(values: Any, name: str) -> Ids:
    """`values`, which the caller knows as `name`, as one row on the host. A row of int64 is not copied."""
    tensor = torch.as_tensor(values).detach()
    if tensor.numel() and (tensor.is_floating_point() or tensor.is_complex()):
        raise TypeError(
            f"'{name}' holds {tensor.dtype}, where whole numbers are needed; convert it with .long()"
        )
    return tensor.as_subclass(Tensor).to("cpu", torch.int64).reshape(-1).contiguous().numpy()


def edges_of(store: Any) -> tuple[Tensor, Tensor]:
    """The sources and the destinations of a store's edges."""
    if "adj_t" in store and hasattr(store.adj_t, "coo"):
        destinations, sources, _ = store.adj_t.coo()
        return sources, destinations
    if "edge_index" in store:
        ends = torch.as_tensor(store.edge_index).as_subclass(Tensor)
        if ends.dim() != 2 or len(ends) != 2:
            raise ValueError(f"'edge_index' has the shape {list(ends.shape)}, where [2, num_edges] is needed")
        return ends[0], ends[1]
    for key in {"adj", "adj_t"} & set(store.keys()):
        raise TypeError(
            f"nhop.pyg cannot sample this '{key}'; give 'edge_index', or 'adj_t' as a SparseTensor"
        )
    return torch.empty(0, dtype=torch.long), torch.empty(0, dtype=torch.long)


class Graph:
    """Arranges the edges of `data` once. Its attributes are read anew in each epoch."""

    def __init__(
        self,
        data: Data | HeteroData,
        num_neighbors: Any,
        *,
        replace: bool,
        subgraph_type: SubgraphType | str,
        disjoint: bool,
        temporal_strategy: str,
        time_attr: str | None,
        weight_attr: str | None,
    ) -> None:
        if not isinstance(data, Data | HeteroData):
            raise TypeError(
                f"'data' is a {type(data).__name__}, but nhop.pyg takes a Data or a HeteroData; "
                "for a FeatureStore and a GraphStore, keep PyG's loader"
            )
        if temporal_strategy not in ("uniform", "last"):
            raise ValueError(f"'temporal_strategy' is {temporal_strategy!r}; give 'uniform' or 'last'")
        self.is_typed = isinstance(data, HeteroData)
        self.node_types: list[Any] = data.node_types if self.is_typed else [None]
        self.edge_types: list[Any] = data.edge_types if self.is_typed else [None]
        self.node_counts = [store.num_nodes for store in data.node_stores]
        for node_type in self.node_types:
            self.number_of(node_type)
        self.subgraph_type = SubgraphType(subgraph_type)
        self.is_timed, self.disjoint = time_attr is not None, disjoint or time_attr is not None
        self.induced = self.subgraph_type == SubgraphType.induced
        if self.disjoint and self.induced:
            raise ValueError("'disjoint' and 'time_attr' do not go with subgraph_type='induced'")
        self.node_times, edge_times = self._times(data, time_attr)
        if weight_attr is not None and not any(weight_attr in store for store in data.edge_stores):
            raise ValueError(f"'weight_attr' is '{weight_attr}', which is no attribute of the edges")

        self.device, lists = torch.device("cpu"), []
        for edge_type, store, times in zip(self.edge_types, data.edge_stores, edge_times, strict=True):
            types, on_device = self.ends_of(edge_type), edges_of(store)
            self.device = on_device[0].device if on_device[0].is_cuda else self.device
            ends = [whole_numbers(end, "edge_index") for end in on_device]
            source_times, weights = self.node_times[types[0]], None
            if source_times is not None:
                # A source that is no node is refused below, by its edge.
                times = source_times.take(ends[0], mode="clip")
            if weight_attr is not None and weight_attr in store:
                weights = (
                    torch.as_tensor(store[weight_attr])
                    .detach()
                    .cpu()
                    .float()
                    .reshape(-1)
                    .contiguous()
                    .numpy()
                )
            lists.append((types, ends, weights, times))
        self.native = _native.Graph(
            self.node_counts,
            lists,
            self._fanouts(num_neighbors),
            replace=bool(replace),
            latest=temporal_strategy == "last",
            disjoint=bool(self.disjoint),
            induced=self.induced,
        )

    def number_of(self, node_type: str | None) -> int:
        if node_type not in self.node_types or self.node_counts[self.node_types.index(node_type)] is None:
            store = "data" if node_type is None else f"data[{node_type!r}]"
            raise ValueError(
                f"{store} has no known number of nodes; check the name, or set {store}.num_nodes"
            )
        return self.node_types.index(node_type)

    def nodes(self, number: int, values: Any, name: str) -> Ids:
        """A copy of `values`, which are to be nodes of the type with that `number`."""
        ids, count = whole_numbers(values, name).copy(), self.node_counts[number]
        for stray in ids[(ids < 0) | (ids >= count)][:1]:
            raise IndexError(f"'{name}' names node {stray}, but there are {count}, numbered from 0")
        return ids

    def ends_of(self, edge_type: tuple[str, str, str] | None) -> list[int]:
        """The numbers of the types of node that `edge_type` joins."""
        return [0, 0] if edge_type is None else [self.number_of(edge_type[0]), self.number_of(edge_type[-1])]

    def _fanouts(self, num_neighbors: Any) -> tuple[int, list[list[int]]]:
        given = num_neighbors if isinstance(num_neighbors, NumNeighbors) else NumNeighbors(num_neighbors)
        if not self.is_typed and isinstance(given.values, dict):
            raise ValueError("'num_neighbors' goes by edge type, but 'data' has no types; give a list")
        by_type = given.get_values(self.edge_types) if self.is_typed else {None: given.values}
        lists = [[max(int(count), -1) for count in by_type[edge_type]] for edge_type in self.edge_types]
        return given.num_hops, lists

    def _times(self, data: Data | HeteroData, name: str | None) -> tuple[list[Ids | None], list[Ids | None]]:
        """Those of each type of node, and of each type of edge."""

        def times(store: Any, is_of_kind: str) -> Ids | None:
            has_them = name in store and (self.is_typed or getattr(store, is_of_kind)(name))
            return whole_numbers(store[name], name) if name is not None and has_them else None

        of_nodes = [times(store, "is_node_attr") for store in data.node_stores]
        of_edges = [times(store, "is_edge_attr") for store in data.edge_stores]
        kinds = sum(any(each is not None for each in kind) for kind in (of_nodes, of_edges))
        if name is not None and kinds != 1:
            having = "both the nodes and" if kinds else "neither the nodes nor"
            raise ValueError(
                f"'time_attr' is '{name}', an attribute of {having} the edges; give it to one of them"
            )
        for each, count in zip(of_nodes, self.node_counts, strict=True):
            if each is not None and len(each) != count:
                raise ValueError(f"'{name}' has {len(each)} times for {count} nodes")
        return of_nodes, of_edges
