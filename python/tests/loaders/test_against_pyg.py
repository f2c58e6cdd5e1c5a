"""PyG's loaders give the same batches where nothing is drawn, and elsewhere the same distributions."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import torch
import torch_geometric.loader as pyg
import torch_geometric.typing
from graphs import EDGES, NODES, WRITES, assert_same, plain, typed
from torch_geometric.data import Data
from torch_geometric.transforms import Constant, ToSparseTensor

import nhop.pyg

pytestmark = pytest.mark.skipif(
    not (torch_geometric.typing.WITH_PYG_LIB and torch_geometric.typing.WITH_TORCH_SPARSE),
    reason="PyG's loaders need pyg-lib and torch-sparse",
)
DRAWS = 3000


def in_order(data: Any, time_attr: str | None) -> Any:
    """`data` with its edges by destination and time, since PyG's sort leaves the order of ties open."""
    for store in data.edge_stores:
        sources = data[store._key[0]] if store._key else data
        keys = [store.edge_index[1]]
        if time_attr == "edge_time" or (time_attr and time_attr in sources):
            keys.insert(0, store.edge_time if time_attr == "edge_time" else sources.time[store.edge_index[0]])
        order = torch.from_numpy(np.lexsort(keys))
        for key in ("edge_index", "edge_attr", "edge_weight", "edge_time"):
            store[key] = store[key][:, order] if key == "edge_index" else store[key][order]
    return data


def compare(loader: str, data: Any, *arguments: Any, **keywords: Any) -> None:
    data = in_order(data, keywords.get("time_attr"))
    ours, theirs = (
        getattr(each, loader)(data, *arguments, is_sorted=True, **keywords) for each in (nhop.pyg, pyg)
    )
    assert len(ours) == len(theirs) > 1
    for own, other in zip(ours, theirs, strict=True):
        assert_same(own, other)


WAYS: list[dict[str, Any]] = [
    {},
    {"disjoint": True},
    {"replace": True},
    {"weight_attr": "edge_weight"},
    {"subgraph_type": "bidirectional"},
    {"subgraph_type": "induced"},
    {"drop_last": True, "transform": Constant(2.0)},
]


@pytest.mark.parametrize("way", WAYS, ids=lambda way: "-".join(way) or "plain")
@pytest.mark.parametrize("is_typed", [False, True])
def test_all_neighbours_give_the_same_batches(is_typed: bool, way: dict[str, Any]) -> None:
    make, mask = typed if is_typed else plain, torch.arange(NODES) % 3 > 0
    compare("NeighborLoader", make(), [-1, -1], ("paper", mask) if is_typed else mask, batch_size=7, **way)
    links = torch.stack([torch.arange(20) % 9, torch.arange(20) * 2])
    given = {"edge_label_index": (WRITES, links) if is_typed else links, "edge_label": torch.arange(20.0)}
    if is_typed and way.get("disjoint"):
        # PyG numbers the destinations' subgraphs from the number of sources, which only a whole batch undoes.
        way = way | {"drop_last": True}
    compare("LinkNeighborLoader", make(), [-1, -1], batch_size=6, **given, **way)


def typed_with_dated_authors() -> Any:
    data = typed()
    data["author"].time = torch.arange(data["author"].num_nodes)
    return data


@pytest.mark.parametrize("time_attr", ["time", "edge_time"])
@pytest.mark.parametrize(("fanouts", "strategy"), [([-1, -1], "uniform"), ([3, 2], "last")])
@pytest.mark.parametrize("is_typed", [False, True])
def test_time_gives_the_same_batches(
    is_typed: bool, fanouts: list[int], strategy: str, time_attr: str
) -> None:
    make, way = (
        typed if is_typed else plain,
        {"time_attr": time_attr, "temporal_strategy": strategy, "batch_size": 16},
    )
    if is_typed and strategy == "last":
        # Neighbours that have no time are drawn.
        make = typed_with_dated_authors
    nodes, times = "paper" if is_typed else None, torch.arange(NODES)
    compare("NeighborLoader", make(), fanouts, nodes, times, **way)
    if time_attr == "time":
        compare("NeighborLoader", make(), fanouts, nodes, **way)
    links = torch.stack([torch.arange(NODES) % 25, torch.arange(NODES)])
    compare("LinkNeighborLoader", make(), fanouts, (WRITES, links) if is_typed else links, None, times, **way)


def test_fanouts_go_by_edge_type() -> None:
    fanouts = {kind: [-1, 0] if kind == WRITES else [0, -1] for kind in typed().edge_types}
    compare("NeighborLoader", typed(), fanouts, "paper", batch_size=9)


def test_unsorted_edges_keep_their_ids() -> None:
    ours, theirs = (each.NeighborLoader(plain(), [-1, -1], batch_size=5) for each in (nhop.pyg, pyg))
    for own, other in zip(ours, theirs, strict=True):
        assert torch.equal(own.e_id.sort().values, other.e_id.sort().values)
        assert torch.equal(own.n_id[own.edge_index], plain().edge_index[:, own.e_id])
        assert torch.equal(own.edge_attr, plain().edge_attr[own.e_id])


def test_a_sparse_tensor_gives_the_same_matrices() -> None:
    data = ToSparseTensor()(Data(x=plain().x, edge_index=plain().edge_index, edge_weight=plain().edge_weight))
    ours, theirs = (each.NeighborLoader(data, [-1, -1], batch_size=5) for each in (nhop.pyg, pyg))
    for own, other in zip(ours, theirs, strict=True):
        assert torch.equal(own.x, other.x) and torch.equal(own.adj_t.to_dense(), other.adj_t.to_dense())


def assert_alike(draw: Callable[[Any], Counter[Any]]) -> None:
    """Chi-squared, between the counts that `draw` gets from the two libraries."""
    torch.manual_seed(0)
    ours, theirs = draw(nhop.pyg), draw(pyg)
    assert ours.total() == pytest.approx(theirs.total(), rel=0.02)
    keys = ours.keys() | theirs.keys()
    distance = sum((ours[key] - theirs[key]) ** 2 / (ours[key] + theirs[key]) for key in keys)
    assert len(keys) > 3 and distance < len(keys) + 5 * (2 * len(keys)) ** 0.5


@pytest.mark.parametrize(
    "way",
    [
        {},
        {"replace": True},
        {"weight_attr": "weight"},
        {"weight_attr": "weight", "replace": True},
        {"time_attr": "edge_time", "input_time": torch.full((DRAWS,), EDGES // 3)},
    ],
    ids=lambda way: "-".join(way) or "plain",
)
def test_draws_have_the_same_distribution(way: dict[str, Any]) -> None:
    data = plain()
    data.weight = data.edge_weight**2 + 0.2
    seeds = torch.full((DRAWS,), int(data.edge_index[1].bincount().argmax()))

    def draw(library: Any) -> Counter[Any]:
        counts = Counter[Any]()
        for batch in library.NeighborLoader(data, [2, 2], seeds, batch_size=100, disjoint=True, **way):
            first, rest = batch.e_id.split(batch.num_sampled_edges)
            # The first hop's pairs, so that draws that are not independent show.
            counts.update(map(tuple, first.view(-1, 2).sort().values.tolist()))
            counts.update(rest.tolist())
        return counts

    assert_alike(draw)


@pytest.mark.parametrize("mode", ["binary", "triplet"])
@pytest.mark.parametrize("is_timed", [False, True])
def test_negatives_have_the_same_layout_and_distribution(mode: str, is_timed: bool) -> None:
    data, weights = plain(), torch.arange(NODES) % 5 + 0.5
    way = {
        "neg_sampling": {"mode": mode, "amount": 2, "src_weight": None, "dst_weight": weights},
        "batch_size": 100,
    }
    way |= {"time_attr": "time", "edge_label_time": torch.full((DRAWS,), 25)} if is_timed else {}
    layouts = []

    def draw(library: Any) -> Counter[Any]:
        counts = Counter[Any]()
        for batch in library.LinkNeighborLoader(data, [1], data.edge_index[:, :1].repeat(1, DRAWS), **way):
            rows = batch.edge_label_index[:, 100:] if mode == "binary" else batch.dst_neg_index.T
            counts.update((end, node) for end in (0, 1) for node in batch.n_id[rows[end]].tolist())
        added = (
            set(batch.keys())
            - set(data.keys())
            - {"n_id", "e_id", "batch", "num_sampled_nodes", "num_sampled_edges"}
        )
        layouts.append({key: (batch[key].shape, batch[key].dtype) for key in added})
        return counts

    assert_alike(draw)
    assert layouts[0] == layouts[1]
