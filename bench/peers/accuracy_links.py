"""DGL's R-GCN with DistMult on a folder of triples: the filtered MRR, as one JSON line."""

import argparse
import json
from pathlib import Path

import dgl
import dgl.nn as dglnn
import torch
import torch.nn.functional as F
from torch import Tensor, nn


def read(folder: Path) -> tuple[list[Tensor], int, int]:
    nodes: dict[str, int] = {}
    relations: dict[str, int] = {}
    splits = [
        torch.tensor(
            [
                [
                    names.setdefault(name, len(names))
                    for names, name in zip((nodes, relations, nodes), line.split())
                ]
                for line in (folder / f"{split}.txt").read_text().splitlines()
            ]
        )
        for split in ("train", "valid", "test")
    ]
    return splits, len(nodes), len(relations)


class Model(nn.Module):
    def __init__(self, nodes: int, relations: int, width: int, bases: int) -> None:
        super().__init__()
        self.table = nn.Parameter(0.3 * torch.randn(nodes, width))
        self.diagonals = nn.Parameter(nn.init.xavier_uniform_(torch.empty(relations, width)))
        self.convs = nn.ModuleList(
            dglnn.RelGraphConv(width, width, 2 * relations, "basis", bases) for _ in range(2)
        )

    def forward(self, triples: Tensor) -> Tensor:
        heads, kinds, tails = triples.T
        kinds, order = torch.cat([kinds, kinds + len(self.diagonals)]).sort()
        sources, destinations = torch.cat([heads, tails])[order], torch.cat([tails, heads])[order]
        graph = dgl.graph((sources, destinations), num_nodes=len(self.table))
        slots = destinations * 2 * len(self.diagonals) + kinds
        norm = 1 / torch.bincount(slots)[slots, None]
        x = self.convs[0](graph, self.table, kinds, norm, presorted=True)
        return self.convs[1](graph, F.dropout(x.relu(), 0.2, self.training), kinds, norm, presorted=True)


@torch.no_grad()
def mrr(model: Model, splits: list[Tensor], triples: Tensor) -> float:
    x = model.eval()(splits[0])
    known = torch.zeros(len(x), len(model.diagonals), len(x), dtype=torch.bool)
    known[tuple(torch.cat(splits).T)] = True
    ranks = []
    for (given, kinds, wanted), real in [(triples.T, known), (triples.flip(1).T, known.transpose(0, 2))]:
        scores = (x[given] * model.diagonals[kinds]) @ x.T
        own, is_rival = scores.gather(1, wanted[:, None]), ~real[given, kinds]
        ranks.append(1 + (((scores > own) + 0.5 * (scores == own)) * is_rival).sum(1))
    return torch.cat(ranks).reciprocal().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    for flag, default in dict(
        hidden=128, bases=30, negatives=10, batch_size=256, epochs=30, lr=0.01, seed=0
    ).items():
        parser.add_argument("--" + flag.replace("_", "-"), type=type(default), default=default)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    splits, nodes, relations = read(args.data)
    model, train, best = Model(nodes, relations, args.hidden, args.bases), splits[0], (0.0, 0.0, 0)
    optimiser = torch.optim.Adam(model.parameters(), args.lr)
    for epoch in range(1, args.epochs + 1):
        for batch in torch.randperm(len(train)).split(args.batch_size):
            x = model.train()(train[torch.ones(len(train), dtype=torch.bool).index_fill(0, batch, False)])
            made = train[batch].repeat(args.negatives, 1)
            made[torch.arange(len(made)), 2 * torch.randint(2, (len(made),))] = torch.randint(
                nodes, (len(made),)
            )
            real, fake = (
                (x[t[:, 0]] * model.diagonals[t[:, 1]] * x[t[:, 2]]).sum(1) for t in (train[batch], made)
            )
            optimiser.zero_grad()
            (F.softplus(-real).mean() + F.softplus(fake).mean()).backward()
            optimiser.step()
        best = max(best, (mrr(model, splits, splits[1]), mrr(model, splits, splits[2]), epoch))
    print(json.dumps(dict(zip(("valid", "test", "best_epoch"), best))))


if __name__ == "__main__":
    main()
