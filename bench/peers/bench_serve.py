"""Time `nhop serve` against the same model in PyG, for a new node with ten edges each way.

nhop is asked over HTTP. PyG is called in its own process, and spared rebuilding its graph: its NeighborLoader
takes every neighbour of the ten within two hops, the new node is added to that batch, and each layer computes
only the rows that the next one reads. `data` holds the generated graphs. The result is rows for
docs/performance.md.
"""

import json
import selectors
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.utils import to_torch_csr_tensor

import race

PLAIN_SAGE = (
    "--model sage --hidden 256 --fanouts 10,10,10 --norm none --residual=false --head-layers 0 "
    "--input-projection=false --label-inputs=false --epochs 1"
)
SECONDS, CLIENTS, REQUESTS = 4.0, 16, 4000


class Request(NamedTuple):
    features: np.ndarray
    neighbors: list[int]

    def as_http(self) -> bytes:
        edges = [{"src": a, "dst": b} for node in self.neighbors for a, b in [(node, "new"), ("new", node)]]
        nodes = [{"id": "new", "features": self.features.round(5).tolist()}]
        body = json.dumps({"ids": ["new"], "nodes": nodes, "edges": edges})
        return f"POST /predict HTTP/1.1\r\nhost: nhop\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()


class Figures(NamedTuple):
    rate: float
    median_ms: float
    p99_ms: float

    @staticmethod
    def of(latencies: Sequence[float], seconds: float) -> "Figures":
        return Figures(len(latencies) / seconds, *np.percentile(latencies, [50, 99]) * 1e3)

    def cell(self) -> str:
        return (
            f"{self.rate:,.{int(self.rate < 100)}f} a second; {self.median_ms:.2f} and {self.p99_ms:.2f} ms"
        )


def requests(folder: Path, hub: Sequence[int] = ()) -> list[Request]:
    rng, (nodes, width) = np.random.default_rng(0), np.load(folder / "feat.npy", mmap_mode="r").shape
    draw = partial(rng.choice, nodes, 10 - len(hub), replace=False)
    return [Request(rng.standard_normal(width), [*draw().tolist(), *hub]) for _ in range(REQUESTS)]


@contextmanager
def serving(nhop: race.Nhop, data: Path) -> Iterator[int]:
    command = [
        str(word) for word in (nhop.program, "serve", nhop.run, "--data", data, "--listen", "127.0.0.1:0")
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=race.ENVIRONMENT) as server:
        try:
            yield next(
                int(line.rsplit(":")[-1]) for line in server.stderr or [] if line.startswith("listening")
            )
        finally:
            server.terminate()


def receive(client: socket.socket) -> bytes:
    reply = client.recv(1 << 16)
    while not reply.endswith((b"]}", b'"}')):
        reply += client.recv(1 << 16)
    assert reply.startswith(b"HTTP/1.1 200"), reply
    return reply.partition(b"\r\n\r\n")[2]


def ask_nhop(port: int, asked: Sequence[Request], clients: int) -> Figures:
    """Each client sends its next request as soon as it has an answer."""
    messages, latencies, sent = cycle([request.as_http() for request in asked]), [], {}
    with selectors.DefaultSelector() as ready:
        start = time.perf_counter()
        for client in (socket.create_connection(("127.0.0.1", port)) for _ in range(clients)):
            ready.register(client, selectors.EVENT_READ, client)
            sent[client] = time.perf_counter()
            client.sendall(next(messages))
        while (seconds := time.perf_counter() - start) < SECONDS:
            for key, _ in ready.select():
                receive(key.data)
                latencies.append(time.perf_counter() - sent[key.data])
                sent[key.data] = time.perf_counter()
                key.data.sendall(next(messages))
    for client in sent:
        receive(client)
        client.close()
    return Figures.of(latencies, seconds)


class Peer:
    def __init__(self, folder: Path, model: Any) -> None:
        x, edges = (torch.from_numpy(np.load(folder / f"{name}.npy")) for name in ("feat", "edges"))
        self.model, self.hub = model, int(edges[1].bincount().argmax())
        self.loader = NeighborLoader(Data(x=x, edge_index=edges.long()), [-1, -1], is_sorted=True)

    @torch.inference_mode()
    def logits(self, request: Request, is_sparse: bool) -> torch.Tensor:
        batch = self.loader(request.neighbors)
        # The new node comes first, and then its neighbours.
        x = torch.cat([torch.from_numpy(request.features.round(5)).float()[None], batch.x])
        inward = torch.stack([torch.arange(1, 11), torch.zeros(10, dtype=torch.long)])
        edges = torch.cat([inward, inward.flip(0), batch.edge_index + 1], 1)
        near = 11 + batch.num_sampled_nodes[1], 11, 1
        counts = edges.shape[1], 20 + batch.num_sampled_edges[0], 10
        for conv, rows, count in zip(self.model.convs, near, counts, strict=True):
            own = edges[:, :count]
            x = conv(
                (x, x[:rows]), to_torch_csr_tensor(own.flip(0), size=(rows, len(x))) if is_sparse else own
            )
            x = x.relu_() if rows > 1 else x
        return x[0]

    def ask(self, asked: Sequence[Request], is_sparse: bool) -> Figures:
        latencies: list[float] = []
        for request in asked:
            latencies.append(race.timed(partial(self.logits, request, is_sparse)))
            if sum(latencies) > 2 * SECONDS:
                break
        return Figures.of(latencies, sum(latencies))


def check_agreement(port: int, peer: Peer, request: Request) -> None:
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(request.as_http())
        [row] = json.loads(receive(client))["predictions"]
    ours = torch.tensor([value for name, value in row.items() if name.startswith("probability")])
    theirs = (peer.logits(request, False) * peer.model.spec["calibration"]["scale"]).softmax(0)
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)


def in_turn(rounds: int, *sides: Callable[[], Figures]) -> list[Figures]:
    runs = zip(*([side() for side in sides] for _ in range(rounds)))
    return [Figures(*map(statistics.median, zip(*own))) for own in runs]


def main() -> None:
    args = race.arguments(__doc__)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        nhop, medium = race.Nhop(args.nhop, [], Path(folder, "run")), args.data / "medium"
        nhop.call("train", medium, *PLAIN_SAGE.split(), "--out", nhop.run)
        peer = Peer(medium, nhop.in_pyg())
        with serving(nhop, medium) as port:
            for name, hub in [("a new node", []), ("a new node at the hub", [peer.hub])]:
                asked = requests(medium, hub)
                check_agreement(port, peer, asked[0])
                sides = [partial(ask_nhop, port, asked, clients) for clients in (1, CLIENTS)]
                one, many, *peers = in_turn(
                    args.rounds, *sides, *(partial(peer.ask, asked, s) for s in (False, True))
                )
                print(peers, file=sys.stderr)
                ratios = " and ".join(f"{ours.rate / max(peers).rate:.0f}x" for ours in (one, many))
                cells = " | ".join(figures.cell() for figures in (one, many, max(peers)))
                print(f"| Serving {name} | {cells} | {ratios} | {'' if hub else '20x'} |", flush=True)
        del peer
        with serving(nhop, args.data / "tenth") as tenth, serving(nhop, args.data / "products") as products:
            ports = {"tenth": tenth, "products": products}
            sides = [partial(ask_nhop, port, requests(args.data / graph), 1) for graph, port in ports.items()]
            small, large = (1e3 / figures.rate for figures in in_turn(args.rounds, *sides))
        cells = f"A tenth of it: {small:.2f} ms | {large:.2f} ms | {large / small:.2f}x the time"
        print(f"| Ten times the graph: serving | `products` | {cells} | 1.5x |")


if __name__ == "__main__":
    main()
