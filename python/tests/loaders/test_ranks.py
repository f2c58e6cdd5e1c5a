"""Under torchrun each rank gets its share, and all the same number of batches.

Run as a script, this is one rank.
"""

import json
import os
import socket
import subprocess
import sys
from itertools import chain
from pathlib import Path
from typing import Any

import pytest
import torch
from graphs import plain

import nhop.pyg._ranks
from nhop.pyg import LinkNeighborLoader, NeighborLoader

RANKS = 3


def inputs(loader: Any) -> list[list[int]]:
    batches = [batch.input_id.tolist() for batch in loader]
    assert len(batches) == len(loader)
    return batches


def one_rank() -> None:
    data, rank = plain(), int(os.environ["RANK"])
    torch.manual_seed(rank)
    found = {
        "without a group": inputs(NeighborLoader(data, [2], torch.arange(13), batch_size=4, shuffle=True))
    }
    torch.distributed.init_process_group("gloo")
    if rank == 0:
        nhop.pyg._ranks.PATIENCE_SECONDS, patience = 0.2, nhop.pyg._ranks.PATIENCE_SECONDS
        with pytest.warns(match="not every rank"):
            found["alone"] = inputs(NeighborLoader(data, [2], torch.arange(13), batch_size=5))
        nhop.pyg._ranks.PATIENCE_SECONDS = patience
    own = torch.arange(20).split([9, 7, 4])[rank]
    for name, loader in {
        "dealt": NeighborLoader(data, [2], torch.arange(13), batch_size=4, shuffle=True),
        "links": LinkNeighborLoader(data, [2], data.edge_index[:, :13], batch_size=4, shuffle=True),
        "divided": NeighborLoader(data, [2], own, input_id=own, batch_size=4, shuffle=True),
        "whole": NeighborLoader(data, [2], torch.arange(13), batch_size=4, distributed=False),
        "few": NeighborLoader(data, [2], torch.arange(2), batch_size=4),
    }.items():
        found[name] = inputs(loader)
    found["edges"] = [
        batch.e_id.tolist() for batch in NeighborLoader(data, [2], batch_size=4, shuffle=True, seed=9)
    ]
    Path(f"{rank}.json").write_text(json.dumps(found))
    torch.distributed.barrier()


def test_ranks_share_the_inputs() -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(
        [*launcher, f"--nproc-per-node={RANKS}", __file__], check=True, timeout=300, env=environment
    )
    ranks = [json.loads(Path(f"{rank}.json").read_text()) for rank in range(RANKS)]

    for name, count, steps in (
        ("without a group", 13, 2),
        ("dealt", 13, 2),
        ("links", 13, 2),
        ("divided", 20, 3),
    ):
        assert sorted(chain(*chain(*(rank[name] for rank in ranks)))) == list(range(count)), name
        assert all(len(rank[name]) == steps and all(rank[name]) for rank in ranks), name
    for batches in [ranks[0]["alone"], *(rank["whole"] for rank in ranks)]:
        assert list(chain(*batches)) == list(range(13))
    assert [rank["few"] for rank in ranks] == [[[0]], [[1]], [[0]]]
    alone = NeighborLoader(plain(), [2], batch_size=4 * RANKS, shuffle=True, seed=9)
    for batch, *shares in zip(alone, *(rank["edges"] for rank in ranks), strict=True):
        assert sorted(batch.e_id.tolist()) == sorted(chain(*shares))


if __name__ == "__main__":
    one_rank()
