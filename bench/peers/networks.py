"""The networks that both peers train. Each supplies its own layers, and how they are called."""

import argparse
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Make = Callable[[int, int, int], nn.Module]
Convolve = Callable[[nn.Module, Any, Tensor], Tensor]
# A layer, its edges' sources and destinations, and the rows of both.
Attend = Callable[[nn.Module, Tensor, Tensor, Tensor, Tensor], Tensor]


class Model(nn.Module):
    """Convolutions with ReLU and dropout between them."""

    def __init__(
        self, args: argparse.Namespace, feats: int, classes: int, make: Make, convolve: Convolve
    ) -> None:
        super().__init__()
        inner = len(args.fanouts) - 1
        self.widths = [feats, *[args.hidden] * inner, classes]
        heads = [args.heads] * inner + [args.heads if args.model == "rgat" else 1]
        self.convs = nn.ModuleList(map(make, self.widths, self.widths[1:], heads))
        self.convolve, self.dropout = convolve, args.dropout

    def activate(self, x: Tensor) -> Tensor:
        return F.dropout(x.relu_(), self.dropout, self.training)

    def layer(self, i: int, graph: Any, x: Tensor) -> Tensor:
        x = self.convolve(self.convs[i], graph, x)
        return x if i + 1 == len(self.convs) else self.activate(x)

    def forward(self, graphs: list[Any], x: Tensor) -> Tensor:
        for i, graph in enumerate(graphs):
            x = self.layer(i, graph, x)
        return x


class Blocks(Model):
    """An input projection, then `x + activation(norm(convolution(x)))` for each layer, then a norm and a
    head.
    """

    def __init__(
        self, args: argparse.Namespace, feats: int, classes: int, make: Make, convolve: Convolve
    ) -> None:
        super().__init__(args, args.hidden, args.hidden, make, convolve)
        self.widths[-1], self.input_dropout = classes, args.input_dropout
        self.projection = nn.Linear(feats, args.hidden)
        self.norms = nn.ModuleList(nn.BatchNorm1d(args.hidden) for _ in args.fanouts)
        self.head = nn.Sequential(nn.BatchNorm1d(args.hidden), nn.Linear(args.hidden, classes))

    def layer(self, i: int, graph: Any, x: Tensor) -> Tensor:
        if i == 0:
            x = F.dropout(self.projection(x), self.input_dropout, self.training)
        change = self.activate(self.norms[i](self.convolve(self.convs[i], graph, x)))
        x = x[: len(change)] + change
        return self.head(x) if i + 1 == len(self.convs) else x


class WithHead(Model):
    """Every layer is hidden, and a perceptron follows, as in the RGAT for MAG240M."""

    def __init__(
        self, args: argparse.Namespace, feats: int, classes: int, make: Make, convolve: Convolve
    ) -> None:
        super().__init__(args, feats, args.hidden, make, convolve)
        self.widths[-1] = classes
        self.hidden = nn.Sequential(
            nn.Linear(args.hidden, args.hidden, bias=False), nn.BatchNorm1d(args.hidden)
        )
        self.head = nn.Linear(args.hidden, classes)

    def layer(self, i: int, graph: Any, x: Tensor) -> Tensor:
        x = super().layer(i, graph, x)
        return self.head(self.activate(self.hidden(self.activate(x)))) if i + 1 == len(self.convs) else x


class RelationalAttention(nn.Module):
    """A skip, a GAT for each relation, and batch norm.

    A relation is given only the rows that its edges touch.
    """

    def __init__(self, fan_in: int, fan_out: int, relations: list[nn.Module], attend: Attend) -> None:
        super().__init__()
        self.relations, self.attend = nn.ModuleList(relations), attend
        self.skip, self.norm = nn.Linear(fan_in, fan_out, bias=False), nn.BatchNorm1d(fan_out)

    def forward(self, x: Tensor, rows: int, src: Tensor, dst: Tensor, etype: Tensor) -> Tensor:
        order, counts = etype.argsort(stable=True), etype.bincount(minlength=len(self.relations)).tolist()
        convs = [conv for conv, count in zip(self.relations, counts) if count]
        counts = [count for count in counts if count]
        sources = [part.unique(return_inverse=True) for part in src[order].split(counts)]
        targets = [part.unique_consecutive(return_inverse=True) for part in dst[order].split(counts)]
        # One gather for all, because each one's gradient is as large as x.
        needed = [ids for ids, _ in sources + targets]
        inputs = x.index_select(0, torch.cat(needed)).split([len(ids) for ids in needed])
        parts = [
            self.attend(conv, sources[at][1], targets[at][1], inputs[at], inputs[len(convs) + at])
            for at, conv in enumerate(convs)
        ]
        return self.norm(self.skip(x[:rows]).index_add_(0, torch.cat(needed[len(convs) :]), torch.cat(parts)))


def of(args: argparse.Namespace, feats: int, classes: int, make: Make, convolve: Convolve) -> Model:
    kind = Blocks if args.blocks else WithHead if args.model == "rgat" else Model
    return kind(args, feats, classes, make, convolve).to(args.device)
