"""Runs the file that `nhop export` wrote in PyTorch Geometric, on your own tables.

    model = nhop.exported.load("weights.safetensors")
    outputs = model(model.encode(pandas.read_csv("nodes.csv")), edge_index)

It needs torch_geometric and safetensors, and nothing else of nhop.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from itertools import count, takewhile
from os import PathLike
from typing import Any

import torch
import torch_geometric
from safetensors import safe_open
from safetensors.torch import load_file
from torch_geometric.utils import scatter

from ._features import encode_columns, encode_walks, encode_words, rescale

Activation = Callable[[torch.Tensor], torch.Tensor]
Table = Mapping[str, Iterable[object]]


class Scorer(torch.nn.Module):
    """Scores links from the product of their ends' embeddings."""

    def __init__(self, weights: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        relations, hidden = weights.get("scorer.relations"), weights.get("scorer.hidden.weight")
        self.relations = None if relations is None else torch.nn.Parameter(torch.empty_like(relations))
        self.hidden = None if hidden is None else torch.nn.Linear(len(hidden), len(hidden))
        self.output = None if hidden is None else torch.nn.Linear(len(hidden), 1)

    def forward(
        self, embeddings: torch.Tensor, pairs: torch.Tensor, relations: torch.Tensor | int = 0
    ) -> torch.Tensor:
        """The logits of `pairs`, a row of sources and one of destinations."""
        products = embeddings[pairs[0]] * embeddings[pairs[1]]
        if self.relations is not None:
            products = products * self.relations[relations]
        if self.hidden is None or self.output is None:
            return products.sum(-1)
        return self.output(self.hidden(products).relu()).squeeze(-1)


def _part(weights: Mapping[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    return {name.removeprefix(prefix): values for name, values in weights.items() if name.startswith(prefix)}


def _linear(weights: Mapping[str, torch.Tensor]) -> torch.nn.Module:
    if not weights:
        return torch.nn.Identity()
    return torch.nn.Linear(*weights["weight"].T.shape, bias="bias" in weights)


def _linears(weights: Mapping[str, torch.Tensor]) -> torch.nn.ModuleList:
    return torch.nn.ModuleList(map(_linear, takewhile(bool, (_part(weights, f"{at}.") for at in count()))))


def _norm(weights: Mapping[str, torch.Tensor]) -> torch.nn.Module:
    if not weights:
        return torch.nn.Identity()
    kind = torch.nn.BatchNorm1d if "running_mean" in weights else torch.nn.LayerNorm
    return kind(len(weights["weight"]))


class Block(torch.nn.Module):
    """What goes around one layer. A part that has no weights does nothing."""

    def __init__(self, weights: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        self.skip, self.norm = _linear(_part(weights, "skip.")), _norm(_part(weights, "norm."))
        self.head, self.feed_forward = (
            _linears(_part(weights, "head.")),
            _linears(_part(weights, "feed_forward.")),
        )
        self.head_norm = _norm(_part(weights, "head_norm."))
        if self.feed_forward:
            self.feed_forward.add_module("norm", _norm(_part(weights, "feed_forward.norm.")))

    def forward(
        self,
        output: torch.Tensor,
        residual: torch.Tensor | None,
        activation: Activation,
    ) -> torch.Tensor:
        """The hidden layer, from the layer's `output`."""
        x = activation(self.norm(output)) + (0 if residual is None else self.skip(residual))
        if not self.feed_forward:
            return x
        widen, narrow, norm = self.feed_forward
        return x + activation(norm(narrow(activation(widen(x)))))


class EdgeSAGEConv(torch.nn.Module):
    """`SAGEConv` with the messages of `GINEConv`."""

    def __init__(self, in_channels: int, out_channels: int, aggr: str, edge_dim: int) -> None:
        super().__init__()
        self.aggr, self.lin_edge = aggr, torch.nn.Linear(edge_dim, in_channels)
        self.lin_l = torch.nn.Linear(in_channels, out_channels)
        self.lin_r = torch.nn.Linear(in_channels, out_channels, bias=False)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor, edge_attr: torch.Tensor) -> torch.Tensor:
        messages = (x[edge_index[0]] + self.lin_edge(edge_attr)).relu()
        return self.lin_l(scatter(messages, edge_index[1], 0, len(x), self.aggr)) + self.lin_r(x)


def _conv(name: str, arguments: Mapping[str, Any], weights: Mapping[str, torch.Tensor]) -> torch.nn.Module:
    if "nn.0.weight" in weights:
        kinds = [_linear, _norm, lambda _: torch.nn.ReLU(), _linear, _norm]
        parts = (kind(_part(weights, f"nn.{at}.")) for at, kind in enumerate(kinds))
        arguments = {**arguments, "nn": torch.nn.Sequential(*parts)}
    conv = (EdgeSAGEConv if name == "EdgeSAGEConv" else getattr(torch_geometric.nn, name))(**arguments)
    if "lin_mean.weight" in weights:
        conv.lin_mean = _linear(_part(weights, "lin_mean."))
    return conv


class Model(torch.nn.Module):
    """An exported run. `spec` is the file's metadata."""

    def __init__(self, spec: Mapping[str, Any], weights: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        self.spec, self.types = spec, spec.get("node_types", [{"name": "node", "features": 1}])
        inputs = [
            _linear(part) if kind["features"] else torch.nn.Embedding(*part["weight"].shape)
            for at, kind in enumerate(self.types)
            for part in [_part(weights, f"input.{at}." if len(self.types) > 1 else "input.")]
        ]
        self.input = torch.nn.ModuleList(inputs) if len(inputs) > 1 else inputs[0]
        self.convs, self.reverse_convs = (
            torch.nn.ModuleList(
                _conv(spec["conv"], arguments, part)
                for at, arguments in enumerate(spec["layers"])
                if (part := _part(weights, f"{name}.{at}."))
            )
            for name in ("convs", "reverse_convs")
        )
        layers = range(len(self.convs))
        self.blocks = torch.nn.ModuleList(Block(_part(weights, f"blocks.{at}.")) for at in layers)
        self.readouts, self.head = _linears(_part(weights, "readouts.")), _linears(_part(weights, "head."))
        self.virtual_nodes = torch.nn.ModuleList()
        for part in takewhile(bool, (_part(weights, f"virtual_nodes.{at}.") for at in layers)):
            self.virtual_nodes.append(_linears(part))
            self.virtual_nodes[-1].add_module("norm", _norm(_part(part, "norm.")))
        self.scorer = Scorer(weights)
        self.load_state_dict(weights)

    def _fitted(self, node_type: str) -> Mapping[str, Any] | None:
        fitted = zip(self.types, self.spec.get("encoders", {}).get("types", []), strict=False)
        return next((encoders for kind, encoders in fitted if kind["name"] == node_type), None)

    def encode(
        self, table: Table, node_type: str = "node", array: torch.Tensor | None = None
    ) -> torch.Tensor:
        """The features of a DataFrame, or a dictionary of columns, and of any that came as an `array`."""
        steps = [step for step in self.spec["columns"] if step["type"] == node_type and "column" in step]
        fitted = self._fitted(node_type)
        words = [encode_words(fitted, table)] if fitted and fitted["vocabulary"] else []
        return torch.cat(encode_columns(steps, table) + ([] if array is None else [array]) + words, 1)

    def encode_edges(self, table: Table) -> torch.Tensor:
        """The features of a table of edges."""
        return torch.cat(encode_columns(self.spec["edge_columns"], table), 1)

    def encode_array(self, array: torch.Tensor) -> torch.Tensor:
        """The features of an array's rows, in which the run took some columns for categories."""
        codes = {step["array_column"]: step["codes"] for step in self.spec["columns"] if "codes" in step}
        columns = array.split(1, 1)
        encoded = (
            part == torch.tensor(codes[at]) if at in codes else part for at, part in enumerate(columns)
        )
        return torch.cat([part.float() for part in encoded], 1)

    def _input(
        self, x: torch.Tensor | Mapping[str, torch.Tensor] | None, edges: torch.Tensor
    ) -> torch.Tensor:
        given = x if isinstance(x, Mapping) else {self.types[0]["name"]: x}
        maps, rows = self.input if len(self.types) > 1 else [self.input], []
        for kind, linear in zip(self.types, maps, strict=True):
            own, fitted = (
                given[kind["name"]] if kind["features"] else linear.weight,
                self._fitted(kind["name"]),
            )
            rows.append(rescale(fitted, own) if fitted and kind["features"] else own)
        if steps := self.spec.get("encoders", {}).get("walk_steps"):
            sizes = list(map(len, rows))
            walks = encode_walks(edges, sum(sizes), steps).split(sizes)
            rows = [torch.cat(parts, 1) for parts in zip(rows, walks, strict=True)]
        parts = zip(self.types, maps, rows, strict=True)
        return torch.cat([linear(own) if kind["features"] else own for kind, linear, own in parts])

    def _convolve(
        self, conv: torch.nn.Module, x: torch.Tensor, edges: torch.Tensor, features: torch.Tensor
    ) -> torch.Tensor:
        if self.spec["conv"] == "Linear":
            return conv(x)
        if self.spec["add_self_loops_first"]:
            edges, _ = torch_geometric.utils.add_self_loops(edges, num_nodes=len(x))
        if "edge_dim" not in self.spec["layers"][0]:
            return conv(x, edges)
        output = conv(x, edges, features)
        if hasattr(conv, "lin_mean"):
            output = output + conv.lin_mean(scatter(features, edges[1], 0, len(x), "mean"))
        return output

    def forward(
        self,
        x: torch.Tensor | Mapping[str, torch.Tensor] | None,
        edge_index: torch.Tensor,
        edge_attr: torch.Tensor | None = None,
        batch: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Each node's logits or numbers; for links its embedding, and for a set each graph's in `batch`.

        With several types of node, `x` has each one's features by name, and the nodes are numbered type after
        type. Learned rows need no `x`. Logits are calibrated as the run's are.
        """
        outputs, fitted = self._outputs(x, edge_index, edge_attr, batch), self.spec.get("calibration")
        if fitted is None:
            return outputs
        is_last = torch.arange(outputs.shape[1], device=outputs.device) == outputs.shape[1] - 1
        return outputs * fitted["scale"] + fitted["shift"] * is_last

    def _outputs(
        self,
        x: torch.Tensor | Mapping[str, torch.Tensor] | None,
        edge_index: torch.Tensor,
        edge_attr: torch.Tensor | None,
        batch: torch.Tensor | None,
    ) -> torch.Tensor:
        features = torch.empty(edge_index.shape[1], 0) if edge_attr is None else edge_attr.float()
        if self.spec.get("undirected"):
            ends = torch.cat([edge_index, edge_index.flip(0)], 1).T
            distinct = torch.cat([ends.double(), features.repeat(2, 1).double()], 1).unique(dim=0)
            edge_index, features = distinct[:, :2].T.long(), distinct[:, 2:].float()
        all_edges = (
            torch.cat([edge_index, edge_index.flip(0)], 1) if self.spec.get("reversed") else edge_index
        )
        if self.spec.get("reversed") and not self.reverse_convs:
            edge_index, features = all_edges, features.repeat(2, 1)
        h = self._input(x, all_edges)
        batch = torch.zeros(len(h), dtype=torch.long) if batch is None else batch
        activation = getattr(torch.nn.functional, self.spec["activation"], torch.nn.Identity())
        readout, hidden, state = self.spec.get("readout"), [h], torch.zeros(())
        head = self.head if readout else self.blocks[-1].head
        for index, (conv, block) in enumerate(zip(self.convs, self.blocks, strict=True)):
            used = slice(None if self.spec.get("uses_edges", [True] * len(self.convs))[index] else 0)
            output = self._convolve(conv, h, edge_index[:, used], features[used])
            if self.reverse_convs:
                against = self._convolve(
                    self.reverse_convs[index], h, edge_index[:, used].flip(0), features[used]
                )
                output = (output + against) / 2
            if conv is self.convs[-1] and not head and not readout:
                return output
            h = block(output, h if self.spec.get("residual") else None, activation)
            hidden.append(h)
            if index < len(self.virtual_nodes):
                first, second, norm = self.virtual_nodes[index]
                state = state + second(activation(norm(first(scatter(h, batch)))))
                h = h + state[batch]
        if self.readouts:
            parts = zip(self.readouts, hidden, strict=True)
            return torch.stack([linear(scatter(rows, batch, reduce=readout)) for linear, rows in parts]).sum(
                0
            )
        if readout:
            h = scatter(h, batch, reduce=readout)
        else:
            h = self.blocks[-1].head_norm(
                torch.stack(hidden[1:]).sum(0) if self.spec.get("jumping_knowledge") else h
            )
        for index, linear in enumerate(head):
            h = linear(activation(h) if index > 0 else h)
        return h


def load(path: str | PathLike[str]) -> Model:
    """The model in the file `path`, ready to predict."""
    with safe_open(path, "pt") as file:
        spec = json.loads(file.metadata()["model"])
    return Model(spec, load_file(path)).eval()
