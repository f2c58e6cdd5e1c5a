"""The loader whose inputs are nodes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.sampler.base import SubgraphType

from ._graph import Graph, Ids, whole_numbers
from ._loader import Batch, Loader, refuse_unsupported
from ._samplers import Request


class NeighborLoader(Loader):
    """`torch_geometric.loader.NeighborLoader`, with the same arguments and batches.

    Beside those it takes `seed`, which fixes the batches, and `distributed`, which says whether the ranks of
    a job deal the inputs among them. `num_workers` counts threads.
    """

    def __init__(
        self,
        data: Batch,
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Batch], Any] | None = None,
        *,
        directed: bool = True,
        **kwargs: Any,
    ) -> None:
        refuse_unsupported("NeighborLoader", kwargs)
        if input_time is not None and time_attr is None:
            raise ValueError(
                "'input_time' is set while 'time_attr' is not; name the attribute that holds the times"
            )
        graph = Graph(
            data,
            num_neighbors,
            replace=replace,
            subgraph_type=subgraph_type if directed else "induced",
            disjoint=disjoint,
            temporal_strategy=temporal_strategy,
            time_attr=time_attr,
            weight_attr=weight_attr,
        )
        self._type = None
        if graph.is_typed:
            named = (input_nodes, None) if isinstance(input_nodes, str) else input_nodes
            if not isinstance(named, tuple | list) or len(named) != 2 or not isinstance(named[0], str):
                raise ValueError(
                    "for a HeteroData, 'input_nodes' is a type of node, or that and some of its nodes"
                )
            self._type, input_nodes = named
        self._number = graph.number_of(self._type)
        nodes = (
            torch.arange(graph.node_counts[self._number])
            if input_nodes is None
            else torch.as_tensor(input_nodes)
        )
        if nodes.dtype == torch.bool:
            if nodes.dim() != 1:
                raise ValueError(
                    f"'input_nodes' is a mask of the shape {list(nodes.shape)}; choose one column"
                )
            nodes = nodes.nonzero().view(-1)
            if kwargs.get("input_id") is None:
                kwargs["input_id"] = nodes
        self._nodes = graph.nodes(self._number, nodes, "input_nodes")
        super().__init__(data, graph, [self._nodes], transform, **kwargs)

        self._has_own_times, node_times = input_time is not None, graph.node_times[self._number]
        self._times = None if node_times is None else node_times[self._nodes]
        if input_time is not None:
            self._times = self._one_for_each(whole_numbers(input_time, "input_time"), "input_time")
        if graph.is_timed and self._times is None:
            raise ValueError(f"the input nodes have no '{time_attr}' of their own; give 'input_time'")

    def _request(self, positions: Ids, random: np.random.Generator) -> Request:
        nodes = [self._nodes[:0]] * len(self._graph.node_types)
        nodes[self._number] = self._nodes[positions]
        times = None if self._times is None else self._times[positions]
        labels = {
            "input_id": self._input_id(positions),
            "seed_time": times if self._has_own_times else None,
            "batch_size": len(positions),
        }
        return Request(nodes, times, [(self._type, name, value) for name, value in labels.items()])
