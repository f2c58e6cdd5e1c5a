"""What both loaders share: the order of an epoch, its randomness, and the way to a batch."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler.base import SubgraphType

from . import _samplers
from ._batch import Part, assemble, attributes_of, make_bidirectional, put
from ._graph import Graph, Ids, whole_numbers
from ._ranks import Dealer
from ._samplers import Request

Batch: TypeAlias = Data | HeteroData

# They only say how PyG goes about the same batches.
_WITHOUT_EFFECT = {"is_sorted", "filter_per_worker", "persistent_workers", "prefetch_factor", "in_order"}
_UNSUPPORTED = {
    "transform_sampler_output": "use 'transform', which gets the batch",
    "neighbor_sampler": "give its settings to the loader",
    "collate_fn": "use 'transform', which gets the batch",
    "custom_cls": "a batch has the class of 'data'",
    "worker_init_fn": "there are no worker processes",
    "multiprocessing_context": "there are no worker processes",
    "timeout": "there are no worker processes to wait for",
    "pin_memory_device": "leave it out",
}
_ORDER, _NEIGHBORS, _NEGATIVES = range(3)


def refuse_unsupported(loader: str, arguments: dict[str, Any]) -> None:
    """Raises for each of `arguments` that would change a batch. `Loader`'s own stay in them."""
    for name in _WITHOUT_EFFECT:
        arguments.pop(name, None)
    for name, remedy in _UNSUPPORTED.items():
        if arguments.pop(name, None) not in (None, 0, ""):
            raise NotImplementedError(f"nhop.pyg.{loader} does not support '{name}'; {remedy}")
    for name in arguments.keys() - Loader.__init__.__kwdefaults__.keys():  # type: ignore[union-attr]
        raise TypeError(f"nhop.pyg.{loader} has no argument '{name}'")


class Loader:
    """Yields a batch for each group of its inputs. Its keywords are `DataLoader`'s, and two of its own."""

    def __init__(
        self,
        data: Batch,
        graph: Graph,
        inputs: list[Ids],
        transform: Callable[[Batch], Any] | None,
        *,
        batch_size: int = 1,
        shuffle: bool | None = False,
        drop_last: bool = False,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        generator: torch.Generator | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        input_id: Tensor | None = None,
        seed: int | None = None,
        distributed: bool | None = None,
    ) -> None:
        for name, value, least in ("batch_size", batch_size, 1), ("num_workers", num_workers, 0):
            if not hasattr(value, "__index__") or value < least:
                raise ValueError(f"'{name}' is {value!r}; give a whole number of at least {least}")
        if batch_sampler is not None and (batch_size != 1 or shuffle or sampler is not None or drop_last):
            raise ValueError(
                "'batch_sampler' does not go with 'batch_size', 'shuffle', 'sampler' or 'drop_last'"
            )
        if sampler is not None and shuffle:
            raise ValueError("'sampler' does not go with 'shuffle'")
        self.data, self.transform, self.dataset = data, transform, range(len(inputs[0]))
        self.batch_size, self.shuffle, self.drop_last = operator.index(batch_size), bool(shuffle), drop_last
        self.sampler, self.batch_sampler, self.generator = sampler, batch_sampler, generator
        self.num_workers, self.pin_memory = num_workers, pin_memory
        if sampler is not None:
            self.batch_sampler = torch.utils.data.BatchSampler(sampler, self.batch_size, drop_last)
        self._input_ids = None if input_id is None else self._one_for_each(input_id, "input_id").cpu()
        self._graph, self._gpu = graph, _samplers.open_gpu(graph)
        self._seed, self._epoch = None if seed is None else operator.index(seed) % 2**64, 0
        settings = repr((type(self).__name__, self.batch_size, self.shuffle, drop_last))
        initial_seed = (generator or torch.default_generator).initial_seed()
        self._dealer = Dealer(
            inputs, settings, initial_seed, distributed if self.batch_sampler is None else False
        )

    def _request(self, positions: Ids, random: np.random.Generator) -> Request:
        """For the inputs at `positions`."""
        raise NotImplementedError

    def _one_for_each(self, values: Any, name: str) -> Any:
        if len(values) != len(self.dataset):
            raise ValueError(f"'{name}' has {len(values)} entries for {len(self.dataset)} inputs")
        return values

    def _input_id(self, positions: Ids) -> Tensor:
        chosen = torch.tensor(positions)
        return chosen if self._input_ids is None else self._input_ids[chosen]

    def set_epoch(self, epoch: int) -> None:
        """Has the next iteration give that epoch's batches, as after a restart.

        Epochs count by themselves.
        """
        self._epoch = epoch

    def _entropy(self, shared_seed: int | None) -> list[int]:
        seed = shared_seed if self._seed is None else self._seed
        if seed is None:
            return [int(torch.randint(2**62, (), generator=self.generator, device="cpu")), 0]
        return [seed, self._epoch]

    def __len__(self) -> int:
        if self.batch_sampler is not None:
            return len(self.batch_sampler)  # type: ignore[arg-type]
        return self._dealer.share().batch_count(self.batch_size, self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        share, count = self._dealer.share(), len(self.dataset)
        entropy = self._entropy(share.seed)
        self._epoch += 1
        groups: Iterable[Any] | None = self.batch_sampler
        if groups is None:
            order = (
                np.random.default_rng([*entropy, _ORDER]).permutation(count)
                if self.shuffle
                else np.arange(count)
            )
            groups = share.batches(order, self.batch_size, self.drop_last)
        return self._batches(groups, entropy, share.first, self.num_workers or _samplers.default_threads())

    def __call__(self, index: Tensor | Sequence[int]) -> Any:
        """The batch of the inputs at `index`."""
        [batch] = self._batches([index], self._entropy(None), 0, 1)
        return batch

    def _batches(self, groups: Iterable[Any], entropy: list[int], rank: int, threads: int) -> Iterator[Any]:
        def request(step: int, group: Any) -> Request:
            positions = whole_numbers(group, "index")
            made = self._request(positions, np.random.default_rng([*entropy, _NEGATIVES, step, rank]))
            # The same on all ranks, which together draw what one would.
            made.key = int(
                np.random.SeedSequence([*entropy, _NEIGHBORS, step]).generate_state(1, np.uint64)[0]
            )
            return made

        graph, gpu, attributes = self._graph, self._gpu, attributes_of(self.data, self._graph)
        requests = (request(step, group) for step, group in enumerate(groups))
        answers: Any = (
            _samplers.on_threads(graph, attributes, requests, threads)
            if gpu is None
            else ((each, _samplers.on_gpu(graph, gpu, each)) for each in requests)
        )
        with closing(answers):
            # No name holds a batch, so that its memory is free as soon as the caller lets go of it.
            yield from map(lambda answer: self._finish(attributes, *answer), answers)

    def _finish(
        self, attributes: list[dict[str, tuple[Any, int]]], request: Request, parts: list[Part]
    ) -> Any:
        graph = self._graph
        if graph.disjoint and request.examples is not None:
            for part in parts[: len(graph.node_types)]:
                part.links = torch.from_numpy(request.examples[part.links.numpy()])
        if graph.subgraph_type == SubgraphType.bidirectional:
            make_bidirectional(graph, parts)
        batch = assemble(self.data, graph, attributes, parts)
        for key, name, value in request.labels:
            store = batch if key is None else batch[key]
            put(store, name, torch.from_numpy(value) if isinstance(value, np.ndarray) else value)
        batch = batch if self.transform is None else self.transform(batch)
        if self.pin_memory and torch.cuda.is_available() and isinstance(batch, Batch):
            batch = batch.apply(lambda tensor: tensor.pin_memory() if tensor.is_cpu else tensor)
        return batch

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
