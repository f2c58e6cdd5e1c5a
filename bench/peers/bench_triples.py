"""Race nhop and the ComplEx of PyG and of PyKEEN on FB15k-237, and time an epoch of PyG's on nhop's loss."""

import gzip
import math
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pykeen import models, regularizers, training, triples
from race import Nhop, arguments, in_turn, race, race_row, row, timed
from torch import Tensor
from torch.nn.functional import softplus
from torch_geometric.nn import ComplEx

TARGET, GOAL = 0.30, 5
# Complex numbers in a row.
WIDTH = 128
PARTS = ("train", "valid", "test")

# From given entities and relations to the scores of all entities as their tails, or else as their heads.
Scores = Callable[[Tensor, Tensor, bool], Tensor]


class Graph:
    def __init__(self, folder: Path) -> None:
        rows = [gzip.decompress((folder / f"{part}.txt.gz").read_bytes()).split() for part in PARTS]
        cells = np.array(sum(rows, [])).reshape(-1, 3)
        entities, ends = np.unique(cells[:, ::2], return_inverse=True)
        relations, kinds = np.unique(cells[:, 1], return_inverse=True)
        numbers = torch.from_numpy(np.insert(ends.reshape(-1, 2), 1, kinds, 1))
        self.entities, self.relations = len(entities), len(relations)
        self.parts = dict(zip(PARTS, numbers.split([len(part) // 3 for part in rows])))
        self.known = defaultdict(list)
        for head, relation, tail in numbers.tolist():
            self.known[head, relation, True].append(tail)
            self.known[tail, relation, False].append(head)

    def batches(self, size: int) -> Iterator[Tensor]:
        train = self.parts["train"]
        while True:
            yield from train[torch.randperm(len(train))].T.split(size, 1)

    @torch.no_grad()
    def mrr(self, score: Scores, part: str) -> float:
        ranks = []
        for head, relation, tail in self.parts[part].T.split(512, 1):
            for given, wanted, for_tails in ((head, tail, True), (tail, head, False)):
                scores = score(given, relation, for_tails)
                own, lists = scores.gather(1, wanted[:, None]), zip(given.tolist(), relation.tolist())
                for at, query in enumerate(lists):
                    scores.numpy()[at, self.known[*query, for_tails]] = -np.inf
                ranks.append(1 + (scores > own).sum(1))
        return float((1 / torch.cat(ranks)).mean())


def turned(rows: Tensor, relations: Tensor) -> Tensor:
    (a, b), (c, d) = rows.chunk(2, -1), relations.chunk(2, -1)
    return torch.cat([a * c - b * d, a * d + b * c], -1)


class Pyg:
    def __init__(self, graph: Graph, width: int, relations: int) -> None:
        self.graph, self.model = graph, ComplEx(graph.entities, relations, width, sparse=True)
        self.optimizer = torch.optim.Adagrad(self.model.parameters(), 0.1)

    def entities(self, numbers: Tensor) -> Tensor:
        return torch.cat([self.model.node_emb(numbers), self.model.node_emb_im(numbers)], -1)

    def relations(self, numbers: Tensor, sign: int = 1) -> Tensor:
        return torch.cat([self.model.rel_emb(numbers), sign * self.model.rel_emb_im(numbers)], -1)

    def scores(self, given: Tensor, relation: Tensor, for_tails: bool) -> Tensor:
        queries = turned(self.entities(given), self.relations(relation, 1 if for_tails else -1))
        return queries @ self.entities(torch.arange(self.graph.entities)).T

    def steps(self, size: int, loss: Callable[..., Tensor]) -> Iterator[None]:
        for batch in self.graph.batches(size):
            self.optimizer.zero_grad()
            loss(*batch).backward()
            self.optimizer.step()
            yield

    def softmax(self, settings: dict[str, Any], head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        negatives, given = settings["negatives"], self.entities(torch.cat([head, tail]))
        relations = self.relations(torch.cat([relation, relation + self.graph.relations]))
        queries = turned(given, relations)
        keys = self.entities(torch.randint(self.graph.entities, [negatives]))
        rivalry = (queries @ keys.T).logsumexp(1) + math.log(self.graph.entities / negatives)
        rivalry = rivalry.logaddexp((queries * given).sum(1))
        real = (queries * given.roll(len(head), 0)).sum(1)
        cubes = [torch.add(*rows.square().chunk(2, 1)).pow(1.5).sum(1).mean() for rows in (given, relations)]
        return softplus(rivalry - real).mean() + settings["n3"] * (2 * cubes[0] + cubes[1])


class Pykeen:
    """The recipe of Lacroix and others: reciprocals, a softmax over all entities, N3 and Adagrad."""

    def __init__(self, graph: Graph) -> None:
        self.factory = triples.CoreTriplesFactory.create(
            graph.parts["train"], graph.entities, graph.relations, create_inverse_triples=True
        )
        small = partial(torch.nn.init.normal_, std=0.01)
        self.model = models.ComplEx(
            triples_factory=self.factory,
            embedding_dim=WIDTH,
            loss="crossentropy",
            entity_initializer=small,
            relation_initializer=small,
            regularizer=regularizers.PowerSumRegularizer,
            regularizer_kwargs={"p": 3.0, "weight": 0.05},
            random_seed=0,
        )

    def scores(self, given: Tensor, relation: Tensor, for_tails: bool) -> Tensor:
        if for_tails:
            return self.model.predict_t(torch.stack([given, relation], 1))
        return self.model.predict_h(torch.stack([relation, given], 1))

    def steps(self) -> Iterator[None]:
        optimizer = torch.optim.Adagrad(self.model.parameters(), 0.1)
        loop = training.LCWATrainingLoop(model=self.model, triples_factory=self.factory, optimizer=optimizer)
        loader = loop._create_training_data_loader(self.factory, None, batch_size=512, shuffle=True)
        while True:
            for batch in loader:
                self.model.train()
                optimizer.zero_grad()
                loop._process_batch(batch, None, None).backward()
                optimizer.step()
                self.model.post_forward_pass()
                self.model.post_parameter_update()
                yield


def main() -> None:
    args = arguments(__doc__)
    graph = Graph(args.data)
    with tempfile.TemporaryDirectory() as folder:
        nhop = Nhop(args.nhop, [args.data], Path(folder, "run"))
        ours, pyg, pykeen = nhop.race(TARGET), Pyg(graph, WIDTH, graph.relations), Pykeen(graph)
        sides = {
            "PyG": (pyg.steps(2048, pyg.model.loss), pyg.scores),
            "PyKEEN": (pykeen.steps(), pykeen.scores),
        }
        peers = {
            name: race(steps, partial(graph.mrr, scores), TARGET, GOAL * ours.seconds)
            for name, (steps, scores) in sides.items()
        }
        print(race_row("FB15k-237 to MRR of 0.30", ours, peers, TARGET, GOAL))

        settings = nhop.settings()
        pyg = Pyg(graph, settings["hidden"] // 2, 2 * graph.relations)
        steps = pyg.steps(settings["batch-size"], partial(pyg.softmax, settings))
        count = math.ceil(len(graph.parts["train"]) / settings["batch-size"])
        epoch = in_turn(args.rounds, nhop.epoch_seconds, lambda: timed(lambda: list(islice(steps, count))))
        print(row("ComplEx epoch", epoch[0], "PyG", epoch[1]))


if __name__ == "__main__":
    main()
