"""Recall@20 of each user's latest fifth without a GNN: the most popular films, and `implicit`'s ALS.

Usage: baseline_als.py FILE, MovieLens's ratings.csv. The split is that of `nhop train --per-user`. ALS's
settings are chosen on the latest tenth of the rest, and it is then fitted to all of that.
"""

import json
import sys
from itertools import product

import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix

K = 20


def split(ratings: pd.DataFrame, share: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    last = ratings.groupby("user").time.transform("quantile", share, interpolation="lower")
    return ratings[ratings.time <= last], ratings[ratings.time > last]


def recall(scores: np.ndarray, seen: csr_matrix, wanted: csr_matrix) -> float:
    best = np.argsort(np.where(seen.toarray(), np.inf, -scores), kind="stable")[:, :K]
    hits, counts = np.take_along_axis(wanted.toarray(), best, 1).sum(1), wanted.toarray().sum(1)
    return float((hits[counts > 0] / counts[counts > 0]).mean())


def als(seen: csr_matrix, factors: int, penalty: float, confidence: float) -> np.ndarray:
    model = AlternatingLeastSquares(factors, penalty, confidence, random_state=0)
    model.fit(seen, show_progress=False)
    return np.asarray(model.user_factors @ model.item_factors.T)


def main(path: str) -> None:
    table = pd.read_csv(path)
    users, films = (pd.factorize(table[column])[0] for column in ("userId", "movieId"))
    rest, later = split(pd.DataFrame({"user": users, "film": films, "time": table.timestamp}), 0.8)
    train, valid, both, test = (
        csr_matrix((np.ones(len(part)), (part.user, part.film)), (users.max() + 1, films.max() + 1))
        for part in (*split(rest, 0.9), rest, later)
    )
    grid = product((16, 64), (1.0, 30.0, 100.0), (1.0, 4.0, 16.0))
    chosen, best = max((recall(als(train, *settings), train, valid), settings) for settings in grid)
    scores = {"als": als(both, *best), "popularity": both.toarray().sum(0)}
    found = {name: recall(own, both, test) for name, own in scores.items()}
    print(json.dumps({**found, "valid": chosen, "settings": best, "test_links": test.nnz}))


if __name__ == "__main__":
    main(sys.argv[1])
