"""Write the golden values of PyG's layers that read edges; crates/models/tests/golden has a README."""

import argparse
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

SOURCES, FAN_IN, FAN_OUT, EDGE_FEATURES = 40, 8, 6, 3
HEADS, HEAD_WIDTH = 3, 5
IN_NEIGHBOURS = [
    [12, 5, 31],
    [20],
    [2, 17, 9, 25],  # a self loop
    [],  # no in-edge
    [14, 33, 14],  # a duplicate edge
    [7 * i % 38 for i in range(33)],  # high degree
    [6],  # nothing but a self loop
    [3, 0],
    [38, 12, 27, 1, 19],
    [22, 35],
    [11, 30, 4, 16, 28, 8],
    [36, 10, 12],
]  # sources 24 and 39 have no out-edge
INDPTR = torch.tensor(np.cumsum([0, *map(len, IN_NEIGHBOURS)]))
SRC = torch.tensor(sum(IN_NEIGHBOURS, []))
DST = torch.repeat_interleave(INDPTR.diff())
BLOCK = {"indptr": INDPTR, "indices": SRC}


class Case(NamedTuple):
    name: str
    layer: nn.Module
    forward: Callable[[nn.Module, Tensor], Tensor]
    structure: dict[str, Tensor] = BLOCK


def normal(label: str, shape: tuple[int, ...], std: float = 1.0) -> Tensor:
    """Values that depend on `label` alone and are exact in f32, held as f64."""
    values = np.random.RandomState(zlib.crc32(label.encode())).normal(0, std, shape)
    return torch.from_numpy(values).float().double()


def cases() -> Iterator[Case]:
    from torch_geometric.nn import GATConv, GATv2Conv, GINEConv, GraphConv, SAGEConv

    features, weights = normal("edges", (len(SRC), EDGE_FEATURES)), normal("weights", (len(SRC),)).abs()
    with_features = BLOCK | {"edge_attr": features.float()}

    def given(*values: Tensor) -> Callable[[nn.Module, Tensor], Tensor]:
        return lambda layer, x: layer((x, x[: len(IN_NEIGHBOURS)]), torch.stack([SRC, DST]), *values)

    yield Case("sage_sum", SAGEConv(FAN_IN, FAN_OUT, "sum"), given())
    with_weights = BLOCK | {"edge_weight": weights.float()}
    yield Case("sage_weighted", GraphConv(FAN_IN, FAN_OUT), given(weights), with_weights)
    mlp = nn.Sequential(nn.Linear(FAN_IN, 7), nn.ReLU(), nn.Linear(7, FAN_OUT))
    yield Case("gine", GINEConv(mlp, train_eps=True, edge_dim=EDGE_FEATURES), given(features), with_features)
    yield Case("gatv2", GATv2Conv(FAN_IN, HEAD_WIDTH, HEADS, concat=False, add_self_loops=False), given())
    for name, kind in [("gat_edges", GATConv), ("gatv2_edges", GATv2Conv)]:
        layer = kind(FAN_IN, HEAD_WIDTH, HEADS, edge_dim=EDGE_FEATURES, fill_value=0.0)
        yield Case(name, layer, given(features), with_features)


def run(case: Case) -> dict[str, Tensor]:
    """Run a layer forward and backward in f64 and round the results to f32."""
    layer = case.layer.double()
    shapes = {key: value.shape for key, value in layer.state_dict().items()}
    layer.load_state_dict({key: normal(f"{case.name}/{key}", shape, 0.4) for key, shape in shapes.items()})
    x = normal("x", (SOURCES, FAN_IN)).requires_grad_()
    out = case.forward(layer, x)
    upstream = normal(f"{case.name}/grad_out", out.shape)
    out.backward(upstream)
    floats = {"x": x, "out": out, "grad_out": upstream, "grad_x": x.grad}
    for key, parameter in layer.named_parameters():
        floats |= {f"param.{key}": parameter, f"grad.{key}": parameter.grad}
    return case.structure | {k: v.detach().float().contiguous() for k, v in floats.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    for case in cases():
        save_file(run(case), out / f"pyg_{case.name}.safetensors")


if __name__ == "__main__":
    main()
