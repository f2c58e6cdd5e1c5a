"""Dealing a loader's inputs among the ranks of a job, so that all take the same number of steps.

A script may have divided its inputs already, or load on one rank alone. So the ranks compare their loaders
through the process group's store, which unlike a collective needs no rank to take part.
"""

import json
import os
import time
import warnings
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch.distributed

from ._graph import Ids

# How long the other ranks have to make their loader, after this one's is first used.
PATIENCE_SECONDS = 30.0

_made = Counter[str]()


@dataclass(frozen=True)
class Share:
    """What one rank loads: every `step`th input, from the `first`."""

    first: int
    step: int
    sizes: list[int]
    """Of all ranks' shares."""
    seed: int | None = None
    """That all ranks shuffle by, if they share one list of inputs."""

    def batch_count(self, batch_size: int, drop_last: bool) -> int:
        return min(self.sizes) // batch_size if drop_last else -(-max(self.sizes) // batch_size)

    def batches(self, order: Ids, batch_size: int, drop_last: bool) -> Iterator[Ids]:
        """Full batches while they leave an input for each later one.

        Only too few inputs for that are repeated.
        """
        count, own = self.batch_count(batch_size, drop_last), order[self.first :: self.step]
        if len(own) < count:
            own = np.resize(own if len(own) else order, count)
        for later in reversed(range(count)):
            size = min(batch_size, len(own) - later)
            yield own[:size]
            own = own[size:]


def _place() -> tuple[int, int, Any]:
    """This rank, the number of ranks, and their store if they have formed a group."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        store = torch.distributed.distributed_c10d._get_default_store()
        return torch.distributed.get_rank(), torch.distributed.get_world_size(), store
    if {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), None
    return 0, 1, None


class Dealer:
    """Finds a rank's share of `inputs`.

    Loaders belong together if they are each rank's nth with these `settings`.
    """

    def __init__(self, inputs: list[Ids], settings: str, seed: int, distributed: bool | None) -> None:
        self._inputs, self._seed, self._distributed = inputs, seed, distributed
        self._is_announced = False
        self._share: Share | None = None
        if distributed is None:
            _made[settings] += 1
            attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
            self._key = f"nhop/{attempt}/{zlib.crc32(settings.encode())}/{_made[settings]}"
            self._announce()

    def _announce(self) -> None:
        rank, ranks, store = _place()
        if store is not None and ranks > 1 and not self._is_announced:
            digests = [zlib.crc32(each.data) for each in self._inputs]
            store.set(f"{self._key}/{rank}", json.dumps([len(self._inputs[0]), digests, self._seed]))
            store.add(self._key, 1)
            self._is_announced = True

    def share(self) -> Share:
        self._share = self._share or self._settle()
        return self._share

    def _settle(self) -> Share:
        (rank, ranks, store), count = _place(), len(self._inputs[0])
        alone, sizes = Share(0, 1, [count]), [len(range(first, count, ranks)) for first in range(ranks)]
        if ranks == 1 or self._distributed is False:
            return alone
        if self._distributed or store is None:
            return Share(rank, ranks, sizes, seed=0)
        self._announce()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (came := store.add(self._key, 0)) < ranks and time.monotonic() < deadline:
            time.sleep(0.01)
        # The first rank to decide does so for all.
        if store.compare_set(f"{self._key}/verdict", "", "met" if came == ranks else "alone") != b"met":
            warnings.warn(
                "not every rank has made this loader, so it loads all of its inputs; to be spared the wait, "
                "pass distributed=False, or distributed=True if they are to be dealt among the ranks",
                stacklevel=2,
            )
            return alone
        counts, digests, seeds = zip(*(json.loads(store.get(f"{self._key}/{each}")) for each in range(ranks)))
        if all(digest == digests[0] for digest in digests):
            return Share(rank, ranks, sizes, seeds[0])
        return Share(0, 1, list(counts)) if min(counts) > 0 else alone
