"""Later ratings without a GNN: the mean, plus the user's and the film's damped offsets so far.

Usage: baseline_ratings.py FILE, MovieLens's ratings.csv. Ratings split at the 70 % and 85 % quantiles of
time, and the damping is chosen on the middle part. Prints one JSON line of RMSEs.
"""

import json
import sys
from collections import defaultdict
from itertools import groupby

import numpy as np
import pandas as pd


def errors(ratings: np.ndarray, mean: float, damping: float) -> np.ndarray:
    """Each offset is that of the ratings' remainders after the other end's offset."""
    seen: dict[tuple[int, float], tuple[float, int]] = defaultdict(lambda: (0.0, 0))
    found = []
    for _, group in groupby(ratings.tolist(), key=lambda row: row[3]):
        updates = []
        for user, film, rating, _ in group:
            keys = (0, user), (1, film)
            offsets = [seen[key][0] / (seen[key][1] + damping) for key in keys]
            found.append(rating - mean - sum(offsets))
            updates += [(key, rating - mean - other) for key, other in zip(keys, offsets[::-1], strict=True)]
        for key, remainder in updates:
            seen[key] = seen[key][0] + remainder, seen[key][1] + 1
    return np.array(found)


def main(path: str) -> None:
    ratings = pd.read_csv(path).sort_values("timestamp", kind="stable").to_numpy(np.float64)
    part = np.searchsorted(np.quantile(ratings[:, 3], [0.70, 0.85]), ratings[:, 3])
    runs = (errors(ratings, ratings[part == 0, 2].mean(), damping) for damping in (1, 3, 10))
    valid, test = min([float(np.sqrt(np.mean(run[part == p] ** 2))) for p in (1, 2)] for run in runs)
    print(json.dumps({"rmse": test, "valid": valid}))


if __name__ == "__main__":
    main(sys.argv[1])
