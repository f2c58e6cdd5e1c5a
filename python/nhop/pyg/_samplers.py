"""Where subgraphs come from: threads that work ahead, or the GPU that holds the edges."""

import ctypes
import math
import os
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from . import _native
from ._batch import Part
from ._graph import Graph, Ids

# Each thread holds a batch, and a model seldom keeps more of them busy.
_MOST_THREADS = 4


@dataclass
class Request:
    """The seeds of one batch, and what the batch is to say about them."""

    nodes: list[Ids]
    """By type."""
    times: Ids | None
    """Of all seeds, type after type."""
    labels: list[tuple[Any, str, Any]]
    """The type, the name and the value of each attribute to set."""
    examples: Ids | None = None
    """The example that each seed belongs to, unless each is its own."""
    key: int = 0


Answers = Iterator[tuple[Request, list[Part]]]


def default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(1, min(cores, _MOST_THREADS))


def _table(value: Any, axis: int) -> NDArray[np.uint8] | None:
    """The bytes of each row of `value`, if threads can read them where they are."""
    if axis != 0 or math.prod(getattr(value, "shape", [0])) == 0:
        return None
    if isinstance(value, np.ndarray):
        is_plain = value.flags.c_contiguous and value.dtype.kind in "biufc" and value.dtype.isnative
        return value.reshape(len(value), -1).view(np.uint8) if is_plain else None
    if type(value) is not Tensor or not value.is_cpu or value.layout != torch.strided or value.is_quantized:
        return None
    if value.requires_grad or not value.is_contiguous() or value.is_conj() or value.is_neg():
        return None
    # An axis of length one may have any stride, which a view of the whole as one row leaves out.
    return value.as_strided([value.numel()], [1]).view(torch.uint8).view(len(value), -1).numpy()


def _typed(rows: NDArray[np.uint8], like: Any) -> Tensor:
    """The tensor in `rows`, which were gathered from `like`."""
    if isinstance(like, np.ndarray):
        return torch.from_numpy(rows.view(like.dtype).reshape(-1, *like.shape[1:]))
    if len(rows) == 0:
        return like.new_empty(0, *like.shape[1:])
    return torch.from_numpy(rows).view(like.dtype).view(-1, *like.shape[1:])


def on_threads(
    graph: Graph, attributes: list[dict[str, tuple[Any, int]]], requests: Iterable[Request], count: int
) -> Answers:
    """Samples on `count` threads, which also gather the `attributes` that they can read.

    They end with the iterator.
    """
    found = [{key: _table(*attribute) for key, attribute in own.items()} for own in attributes]
    tables = [{key: table for key, table in own.items() if table is not None} for own in found]
    threads = _native.Threads(graph.native, [list(own.values()) for own in tables], count)
    requests, waiting = iter(requests), deque[Request]()

    def parts(arrays: list[tuple[Ids, Ids, list[int], list[NDArray[np.uint8]]]]) -> Iterator[Part]:
        for at, (ids, links, per_hop, rows) in enumerate(arrays):
            named = zip(tables[at], rows, strict=True)
            gathered = {key: _typed(each, attributes[at][key][0]) for key, each in named}
            shape = (len(links),) if at < len(graph.node_types) else (2, len(ids))
            yield Part(torch.from_numpy(ids), torch.from_numpy(links.reshape(shape)), per_hop, gathered)

    try:
        while True:
            # Two for each thread, so that it goes on the moment its batch is taken.
            for request in islice(requests, 2 * count - len(waiting)):
                threads.submit(request.nodes, request.times, request.key)
                waiting.append(request)
            if not waiting:
                return
            yield waiting.popleft(), list(parts(threads.take()))
    finally:
        # A traceback that is kept, as a notebook's is, keeps this frame.
        del threads


def open_gpu(graph: Graph) -> _native.GpuSampler | None:
    """The sampler on the GPU that holds the edges, if one does and it can draw what is asked."""
    if graph.device.type != "cuda" or graph.disjoint or graph.induced:
        return None
    wheels = Path(torch.__file__).parent.parent / "nvidia"
    try:
        for library in chain(wheels.glob("*/lib/libnvrtc-builtins.so.*"), wheels.glob("*/lib/libnvrtc.so.*")):
            ctypes.CDLL(str(library))
        with torch.cuda.device(graph.device):
            return _native.GpuSampler(
                graph.native, graph.device.index, torch.cuda.current_stream().cuda_stream
            )
    except (OSError, RuntimeError) as error:
        warnings.warn(f"nhop.pyg samples on the CPU, as it cannot on the GPU: {error}", stacklevel=2)
        return None


def on_gpu(graph: Graph, sampler: _native.GpuSampler, request: Request) -> list[Part]:
    """Samples on torch's current stream."""
    parts: list[Part] = []

    def allocate(nodes: list[list[int]], edges: list[list[int]]) -> tuple[list[Any], list[Any]]:
        def empty(*shape: int) -> Tensor:
            return torch.empty(shape, dtype=torch.long, device=graph.device)

        def span(numbers: Any) -> tuple[int, int]:
            return numbers.data_ptr(), len(numbers)

        parts.extend(Part(empty(sum(hops)), empty(0), hops) for hops in nodes)
        parts.extend(Part(empty(sum(hops)), empty(2, sum(hops)), hops) for hops in edges)
        of_edges = [[*map(span, part.links), span(part.ids)] for part in parts[len(nodes) :]]
        return [span(part.ids) for part in parts[: len(nodes)]], of_edges

    with torch.cuda.device(graph.device):
        sampler.sample(request.nodes, request.key, torch.cuda.current_stream().cuda_stream, allocate)
    return parts
