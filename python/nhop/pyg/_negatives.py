"""Drawing nodes for negative links."""

import numpy as np
from torch import Tensor

from ._graph import Ids


class Negatives:
    """Draws among `count` nodes by their `weights`, and if they have `times` among those that exist."""

    def __init__(self, count: int, weights: Tensor | None, times: Ids | None, name: str) -> None:
        self._count, self._order, self._times, self._sums = count, None, None, None
        if times is not None:
            self._order = np.argsort(times, kind="stable")
            self._times = times[self._order]
        if weights is not None:
            each = weights.detach().cpu().double().reshape(-1).numpy()
            if len(each) != count or not (each.min() >= 0 and 0 < each.sum() < np.inf):
                raise ValueError(
                    f"'{name}' needs a weight for each of {count} nodes, none negative and not all zero"
                )
            self._sums = np.cumsum(each if self._order is None else each[self._order])

    def draw(self, size: int, nows: Ids | None, random: np.random.Generator) -> Ids:
        """`size` nodes, each for its time in `nows`. Where none exists yet, the earliest stands in."""
        existing = np.full(size, self._count)
        if self._times is not None and nows is not None:
            existing = np.searchsorted(self._times, nows, side="right").clip(min=1)
        if self._sums is None:
            places = random.integers(existing)
        else:
            marks = random.random(size) * self._sums[existing - 1]
            places = np.minimum(np.searchsorted(self._sums, marks, side="right"), existing - 1)
        return places if self._order is None else self._order[places]
