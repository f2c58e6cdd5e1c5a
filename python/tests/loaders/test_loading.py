"""What the loaders promise beyond PyG's batches. None of it needs pyg-lib."""

import gc
import os
import signal
import threading
from pathlib import Path
from typing import Any

import pytest
import torch
from graphs import NODES, WRITES, assert_same, plain, typed
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

from nhop.pyg import LinkNeighborLoader, NeighborLoader


def sampling_threads() -> int:
    return sum(name.read_text().startswith("sampler-") for name in Path("/proc/self/task").glob("*/comm"))


def test_a_trimmed_model_gives_what_it_does_on_the_whole_graph() -> None:
    data, model = plain(), GraphSAGE(8, 16, 2, 3)
    whole = model(data.x, data.edge_index)
    for batch in NeighborLoader(data, [-1, -1], batch_size=11, shuffle=True):
        counts = {
            "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
            "num_sampled_edges_per_hop": batch.num_sampled_edges,
        }
        torch.testing.assert_close(
            model(batch.x, batch.edge_index, **counts)[: batch.batch_size], whole[batch.input_id]
        )


def test_a_seed_fixes_the_batches_whatever_the_threads() -> None:
    def epochs(**keywords: Any) -> list[Any]:
        loader = LinkNeighborLoader(
            typed(), [3, 2], WRITES, neg_sampling_ratio=1.5, batch_size=16, shuffle=True, **keywords
        )
        torch.manual_seed(keywords["num_workers"] if "seed" in keywords else 5)
        return [*loader, *loader]

    for way in {"seed": 3}, {}:
        one, three = epochs(num_workers=1, **way), epochs(num_workers=3, **way)
        for own, other in zip(one, three, strict=True):
            assert_same(own, other)
        assert not torch.equal(one[0][WRITES].input_id, one[len(one) // 2][WRITES].input_id)
    assert not torch.equal(
        epochs(num_workers=1, seed=4)[0][WRITES].input_id, epochs(num_workers=1, seed=3)[0][WRITES].input_id
    )


def test_batches_that_are_kept_stay_whole_and_large_ones_are_right() -> None:
    x = torch.randn(20_000, 256)
    data = Data(x=x, edge_index=torch.randint(len(x), (2, 400_000)))
    loader = NeighborLoader(data, [10, 10], torch.arange(6000), batch_size=1000)
    kept = [
        (batch.x[:, :2], batch.n_id)
        for at, batch in enumerate(loader)
        if at % 2 == 0 or torch.equal(batch.x, x[batch.n_id])
    ]
    assert len(kept) == 6 and len(kept[0][1]) * 1024 > 16 << 20
    assert all(torch.equal(view, x[ids, :2]) for view, ids in kept)


def test_attributes_are_read_in_place_in_each_epoch() -> None:
    loader = NeighborLoader(plain(), [2], batch_size=NODES)
    loader.data.x += 100
    del loader.data.y
    loader.data.learned = torch.zeros(NODES, 2, requires_grad=True)
    [batch] = loader
    batch.learned.sum().backward()
    assert batch.x.min() > 90 and "y" not in batch and loader.data.learned.grad.eq(1).all()


def test_a_sampler_chooses_the_inputs() -> None:
    loader = NeighborLoader(plain(), [2], torch.arange(10, 20), sampler=[9, 0, 3], batch_size=2)
    assert len(loader) == 2 and [batch.n_id[: batch.batch_size].tolist() for batch in loader] == [
        [19, 10],
        [13],
    ]


def test_no_inputs_give_no_batches() -> None:
    loader = NeighborLoader(plain(), [2], torch.zeros(NODES, dtype=torch.bool), shuffle=True)
    assert len(loader) == 0 and list(loader) == []


def test_a_dropped_iterator_stops_its_threads() -> None:
    gc.collect()
    batches = iter(NeighborLoader(plain(), [2], num_workers=3))
    next(batches)
    assert sampling_threads() > 0
    del batches
    assert sampling_threads() == 0


def test_ctrl_c_interrupts_a_batch() -> None:
    # Each of these weighted draws reads a million edges, so the batch would take an hour.
    edges = torch.stack([torch.arange(1 << 20), torch.zeros(1 << 20, dtype=torch.long)])
    data = Data(edge_index=edges, edge_weight=torch.ones(1 << 20), num_nodes=1 << 20)
    loader = NeighborLoader(data, [1024], edges[1], batch_size=1 << 20, weight_attr="edge_weight")
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        next(iter(loader))
    assert sampling_threads() == 0


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"worker_init_fn": print}, NotImplementedError, "'worker_init_fn'"),
        ({"transform_sampler_output": print}, NotImplementedError, "'transform_sampler_output'"),
        ({"batchsize": 3}, TypeError, "'batchsize'"),
        ({"batch_size": 0}, ValueError, "'batch_size'"),
        ({"data": (object(), object())}, TypeError, "'data'"),
        ({"data": Data(edge_index=torch.tensor([[0], [7]]), num_nodes=3)}, IndexError, "edge 0 names node 7"),
        ({"data": typed()}, ValueError, "'input_nodes'"),
        ({"data": typed(), "input_nodes": "film"}, ValueError, "'film'"),
        ({"input_nodes": [NODES]}, IndexError, "'input_nodes' names node 60"),
        ({"time_attr": "date"}, ValueError, "'time_attr'"),
        ({"time_attr": "edge_time"}, ValueError, "'input_time'"),
        ({"time_attr": "edge_weight"}, TypeError, "'edge_weight'"),
        ({"weight_attr": "edge_attr"}, ValueError, "edge weights"),
        ({"disjoint": True, "subgraph_type": "induced"}, ValueError, "'disjoint'"),
    ],
)
def test_a_mistake_is_named(keywords: dict[str, Any], error: type[Exception], words: str) -> None:
    with pytest.raises(error, match=words):
        NeighborLoader(**{"data": plain(), "num_neighbors": [2]} | keywords)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.filterwarnings("error:nhop.pyg samples on the CPU")
@pytest.mark.parametrize(
    "way", [{}, {"weight_attr": "edge_weight", "replace": True}, {"disjoint": True}], ids=str
)
@pytest.mark.parametrize("is_typed", [False, True])
def test_a_gpu_gives_the_cpus_batches_on_any_stream(is_typed: bool, way: dict[str, Any]) -> None:
    def loader(device: str) -> NeighborLoader:
        data = (typed() if is_typed else plain()).to(device)
        return NeighborLoader(
            data, [3, -1], "paper" if is_typed else None, batch_size=8, shuffle=True, seed=1, **way
        )

    on_gpu = iter(loader("cuda"))
    for expected in loader("cpu"):
        with torch.cuda.stream(torch.cuda.Stream()):
            batch = next(on_gpu)
            assert all(store.edge_index.is_cuda and store.edge_attr.is_cuda for store in batch.edge_stores)
            assert_same(batch.cpu(), expected)
