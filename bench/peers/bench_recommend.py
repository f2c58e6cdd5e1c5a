"""Race nhop and PyG's LightGCN on Gowalla, time an epoch of each on nhop's loss, and top 20 against FAISS."""

import gzip
import math
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import torch
from race import Nhop, arguments, in_turn, race, race_row, row, timed
from scipy.sparse import csr_array
from torch.nn.functional import normalize, softplus
from torch_geometric.nn import LightGCN
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor, to_undirected

TARGET, GOAL, K = 0.16, 10, 20
# PyG's example has batches of 8,192, a rate of 0.001 and a list of edges, and is many times slower.
BATCH, RATE, WIDTH, LAYERS = 65_536, 0.02, 64, 2


def read(file: Path) -> np.ndarray:
    with gzip.open(file, "rt") as lines:
        return np.array([(user, item) for user, *items in map(str.split, lines) for item in items], np.int64)


class Peer:
    def __init__(self, parts: dict[str, np.ndarray], width: int, layers: int) -> None:
        self.users, self.items = (int(most) + 1 for most in np.concatenate([*parts.values()]).max(0))
        shape, nodes = (self.users, self.items), self.users + self.items
        self.parts = {key: csr_array((np.ones(len(own)), tuple(own.T)), shape) for key, own in parts.items()}
        self.links = torch.from_numpy(parts["train"] + [0, self.users]).T
        edges, weights = gcn_norm(to_undirected(self.links), num_nodes=nodes, add_self_loops=False)
        self.graph = to_torch_csr_tensor(edges, weights, nodes)
        self.model = LightGCN(nodes, width, layers, normalize=False)
        self.optimizer = torch.optim.Adam(self.model.parameters(), RATE, fused=True)

    def batches(self, size: int) -> Iterator[torch.Tensor]:
        while True:
            yield from self.links[:, torch.randperm(self.links.shape[1])].split(size, 1)

    def draw(self, *shape: int) -> torch.Tensor:
        return torch.randint(self.users, self.users + self.items, shape)

    def step(self, loss: torch.Tensor) -> None:
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    def steps_on_bpr(self) -> Iterator[None]:
        for links in self.batches(BATCH):
            pairs = torch.cat([links, torch.stack([links[0], self.draw(links.shape[1])])], 1)
            real, made = self.model(self.graph, pairs).chunk(2)
            self.step(self.model.recommendation_loss(real, made, node_id=pairs.unique()))
            yield

    def steps_on_softmax(self, settings: dict[str, Any]) -> Iterator[None]:
        negatives, pools = settings["negatives"], settings["batch-size"] // settings["links-per-pool"]
        for links in self.batches(settings["batch-size"]):
            links = links[:, : links.shape[1] // pools * pools].reshape(2, pools, -1)
            rows = normalize(self.model.get_embedding(self.graph))
            users, items, keys = (
                torch.nn.functional.embedding(nodes, rows) for nodes in (*links, self.draw(pools, negatives))
            )
            users = users / settings["temperature"]
            rivalry = (users @ keys.mT).logsumexp(-1) + math.log(self.items / negatives)
            self.step(softplus(rivalry - (users * items).sum(-1)).mean())
            yield

    @torch.no_grad()
    def recall(self, part: str) -> float:
        users, items = self.model.get_embedding(self.graph).split([self.users, self.items])
        seen = self.parts["train"] + self.parts["valid"] * (part == "test")
        best = []
        for first in range(0, self.users, 512):
            scores = users[first : first + 512] @ items.T
            scores[seen[first : first + 512].nonzero()] = -torch.inf
            best.append(scores.topk(K).indices.numpy())
        wanted = self.parts[part]
        hits = wanted[np.arange(self.users).repeat(K), np.concatenate(best).ravel()].reshape(-1, K).sum(1)
        counts = wanted.sum(1)
        return float((hits[counts > 0] / counts[counts > 0]).mean())


def top_k(nhop: Nhop, folder: Path, rounds: int) -> None:
    """FAISS is given the vectors, so the time of a command that lists for one user is taken off nhop's."""
    for end in ("sources", "destinations"):
        nhop.call("predict", nhop.run, "--vectors", end, "--out", folder / f"{end}.npy")
    users, items = (np.load(folder / f"{end}.npy") for end in ("sources", "destinations"))
    index = faiss.IndexFlatIP(items.shape[1])
    index.add(items)
    lists = partial(nhop.call, "predict", nhop.run, "--top-k", K, "--out", folder / "lists.parquet")
    sides = (lists, partial(lists, "--ids", 0), partial(index.search, users, K))
    whole, one, theirs = in_turn(rounds, *(partial(timed, side) for side in sides))
    print(row("Top 20 of all users", whole - one, "FAISS", theirs, "1x"))
    print(f"nhop's whole command takes {whole:.1f} s.")


def main() -> None:
    args = arguments(__doc__)
    links = np.random.default_rng(0).permutation(read(args.data / "train.txt.gz"))
    valid, train = np.split(links, [len(links) // 10])
    parts = {"train": train, "valid": valid, "test": read(args.data / "test.txt.gz")}
    with tempfile.TemporaryDirectory() as name:
        folder, data = Path(name), ["--bipartite"]
        for flag, (part, pairs) in zip(("--edges", "--valid-edges", "--test-edges"), parts.items()):
            np.savetxt(folder / f"{part}.csv", pairs, "%d", ",", header="user,item", comments="")
            data += [flag, f"{folder}/{part}.csv"]
        nhop = Nhop(args.nhop, data, folder / "run")
        ours, peer = nhop.race(TARGET), Peer(parts, WIDTH, LAYERS)
        theirs = race(peer.steps_on_bpr(), peer.recall, TARGET, GOAL * ours.seconds)
        print(race_row("Gowalla to Recall@20 of 0.16", ours, {"PyG": theirs}, TARGET, GOAL))

        settings = nhop.settings()
        steps = Peer(parts, settings["hidden"], len(settings["fanouts"])).steps_on_softmax(settings)
        count = math.ceil(len(train) / settings["batch-size"])
        epoch = in_turn(args.rounds, nhop.epoch_seconds, lambda: timed(lambda: list(islice(steps, count))))
        print(row("LightGCN epoch", epoch[0], "PyG", epoch[1]))

        top_k(nhop, folder, args.rounds)


if __name__ == "__main__":
    main()
