"""The loader whose inputs are links."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.loader.utils import get_edge_label_index
from torch_geometric.sampler import NegativeSampling
from torch_geometric.sampler.base import SubgraphType

from ._graph import Graph, Ids, whole_numbers
from ._loader import Batch, Loader, refuse_unsupported
from ._negatives import Negatives
from ._samplers import Request


class LinkNeighborLoader(Loader):
    """`torch_geometric.loader.LinkNeighborLoader`, with the same arguments and batches.

    Beside those it takes `seed`, which fixes the batches, and `distributed`, which says whether the ranks of
    a job deal the inputs among them. `num_workers` counts threads.
    """

    def __init__(
        self,
        data: Batch,
        num_neighbors: Any,
        edge_label_index: Any = None,
        edge_label: Tensor | None = None,
        edge_label_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: NegativeSampling | dict[str, Any] | str | None = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Batch], Any] | None = None,
        *,
        directed: bool = True,
        **kwargs: Any,
    ) -> None:
        refuse_unsupported("LinkNeighborLoader", kwargs)
        if (edge_label_time is None) != (time_attr is None):
            absent = "edge_label_time" if edge_label_time is None else "time_attr"
            raise ValueError(
                f"'{absent}' is not set; sampling in time needs 'time_attr' and 'edge_label_time'"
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
        if graph.is_typed and not isinstance(edge_label_index, tuple | list):
            raise ValueError("for a HeteroData, 'edge_label_index' is a type of edge, or that and its links")
        self._type, links = get_edge_label_index(data, edge_label_index)
        if links is None or len(links) != 2:
            raise ValueError("'edge_label_index' needs a row of sources and one of destinations")
        self._end_types = graph.ends_of(self._type)
        self._ends = [
            graph.nodes(*each, "edge_label_index") for each in zip(self._end_types, links, strict=True)
        ]
        super().__init__(data, graph, self._ends, transform, **kwargs)

        self.neg_sampling = NegativeSampling.cast(
            NegativeSampling("binary", neg_sampling_ratio) if neg_sampling_ratio else neg_sampling
        )
        self._labels = None if edge_label is None else self._one_for_each(edge_label, "edge_label").cpu()
        self._times = None
        if edge_label_time is not None:
            self._times = self._one_for_each(
                whole_numbers(edge_label_time, "edge_label_time"), "edge_label_time"
            )
        self._is_triplet = self.neg_sampling is not None and self.neg_sampling.is_triplet()
        if self._is_triplet and edge_label is not None:
            raise ValueError("'edge_label' does not go with 'triplet' negatives, which the batch lists apart")
        self._negatives: list[Negatives | None] = [None, None]
        if self.neg_sampling is not None:
            for end, name in list(enumerate(["src_weight", "dst_weight"]))[self._is_triplet :]:
                number, weights = self._end_types[end], getattr(self.neg_sampling, name, None)
                self._negatives[end] = Negatives(
                    graph.node_counts[number], weights, graph.node_times[number], name
                )
            # Zero is to mean a negative.
            if self._labels is not None and len(self._labels) and self._labels.min() == 0:
                self._labels = self._labels + 1

    def _request(self, positions: Ids, random: np.random.Generator) -> Request:
        count, times = len(positions), None if self._times is None else self._times[positions]
        drawn = 0 if self.neg_sampling is None else math.ceil(count * self.neg_sampling.amount)
        ends = [end[positions] for end in self._ends]
        for end, negatives in enumerate(self._negatives):
            if negatives is not None:
                nows = None if times is None else np.resize(times, drawn)
                ends[end] = np.concatenate([ends[end], negatives.draw(drawn, nows, random)])
        # Negative `i` belongs to link `i % count`, and has its time.
        links = [np.arange(len(end)) % count for end in ends]

        nodes, of_seeds, rows = [], [], [ends[0], ends[1]]
        for number in range(len(self._graph.node_types)):
            own = [end for end in (0, 1) if self._end_types[end] == number]
            seeds = np.concatenate([positions[:0], *(ends[end] for end in own)])
            seeds, found = (
                (seeds, np.arange(len(seeds))) if self._graph.disjoint else np.unique(seeds, False, True)
            )
            for end in own:
                rows[end], found = found[: len(ends[end])], found[len(ends[end]) :]
                of_seeds.append(links[end])
            nodes.append(seeds)
        examples = np.concatenate(of_seeds)
        labels = self._describe(positions, rows, None if times is None else times[links[0]])
        return Request(nodes, None if times is None else times[examples], labels, examples)

    def _describe(self, positions: Ids, rows: list[Ids], times: Ids | None) -> list[tuple[Any, str, Any]]:
        """What a batch says of its links, whose ends and negatives are its nodes `rows`."""
        kind, count = self._type, len(positions)
        labels: list[tuple[Any, str, Any]] = [(kind, "input_id", self._input_id(positions))]
        if self._is_triplet:
            sources, destinations = (None, None) if kind is None else (kind[0], kind[-1])
            negatives = torch.from_numpy(rows[1][count:].reshape(-1, count).T.copy()).squeeze(-1)
            return labels + [
                (sources, "src_index", rows[0]),
                (destinations, "dst_pos_index", rows[1][:count]),
                (destinations, "dst_neg_index", negatives),
                (sources, "seed_time", times),
                (destinations, "seed_time", times),
                (kind, "edge_label_index", None),
                (kind, "edge_label_time", None),
            ]
        given = None if self._labels is None else self._labels[torch.tensor(positions)]
        if self.neg_sampling is not None:
            given = torch.ones(count) if given is None else given
            given = torch.cat([given, given.new_zeros(len(rows[0]) - count, *given.shape[1:])])
        return labels + [
            (kind, "edge_label_index", np.stack(rows)),
            (kind, "edge_label", given),
            (kind, "edge_label_time", times),
        ]
