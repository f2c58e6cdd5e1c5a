from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Ids: TypeAlias = NDArray[np.int64]
_Bytes: TypeAlias = NDArray[np.uint8]
_Span = tuple[int, int]

class Graph:
    def __init__(
        self,
        node_counts: Sequence[int],
        edge_types: Sequence[tuple[Sequence[int], Sequence[_Ids], NDArray[np.float32] | None, _Ids | None]],
        fanouts: tuple[int, Sequence[Sequence[int]]],
        *,
        replace: bool,
        latest: bool,
        disjoint: bool,
        induced: bool,
    ) -> None: ...

class Threads:
    def __init__(self, graph: Graph, arrays: Sequence[Sequence[_Bytes]], count: int) -> None: ...
    def submit(self, nodes: Sequence[_Ids], times: _Ids | None, key: int) -> None: ...
    def take(self) -> list[tuple[_Ids, _Ids, list[int], list[_Bytes]]]: ...

class GpuSampler:
    def __init__(self, graph: Graph, index: int, stream: int) -> None: ...
    def sample(
        self,
        nodes: Sequence[_Ids],
        key: int,
        stream: int,
        allocate: Callable[[list[list[int]], list[list[int]]], tuple[list[_Span], list[list[_Span]]]],
    ) -> None: ...
