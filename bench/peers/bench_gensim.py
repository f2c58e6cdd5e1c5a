"""Time DeepWalk in gensim and in nhop on BlogCatalog, each with the fewest walks that reach gensim's F1."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import takewhile
from pathlib import Path

import numpy as np
from gensim.models import KeyedVectors, Word2Vec
from scipy.sparse import coo_array
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier

THREADS = len(os.sched_getaffinity(0))
HOPS, WINDOW, DIMENSIONS = 40, 10, 128
BUDGETS = (20, 25, 32, 40)
# gensim's F1 is its score on the largest budget, less what two runs differ by.
NOISE = 0.003

Embed = Callable[[int], tuple[KeyedVectors, float]]


def score(vectors: KeyedVectors, labels: Path) -> float:
    """Micro-F1 of one-vs-rest logistic regression on half the nodes, told each other node's label count."""
    rows = [line.replace(",", " ").split() for line in labels.read_text().splitlines()]
    pairs = np.array([(row[0], label) for row in rows for label in row[1:]])
    (nodes, at), (_, classes) = (np.unique(column, return_inverse=True) for column in pairs.T)
    x, y = vectors[nodes.tolist()], coo_array((np.ones(len(at), int), (at, classes))).toarray()
    scores = []
    for seed in range(5):
        train, test = np.array_split(np.random.default_rng(seed).permutation(len(x)), 2)
        chances = (
            OneVsRestClassifier(LogisticRegression(max_iter=300))
            .fit(x[train], y[train])
            .predict_proba(x[test])
        )
        chosen = (-chances).argsort(1).argsort(1) < y[test].sum(1, keepdims=True)
        scores.append(f1_score(y[test], chosen, average="micro"))
    return statistics.mean(scores)


def with_gensim(edges: Path, folder: Path, walks: int) -> tuple[KeyedVectors, float]:
    start, rng = time.perf_counter(), np.random.default_rng()
    pairs = np.loadtxt(edges, np.int32, delimiter=",")
    graph = coo_array((np.ones(2 * len(pairs)), tuple(np.concatenate([pairs, pairs[:, ::-1]]).T))).tocsr()
    degrees, names = np.diff(graph.indptr), np.arange(graph.shape[0]).astype(str).astype(object)
    hops = [np.concatenate([rng.permutation(degrees.nonzero()[0]) for _ in range(walks)])]
    for _ in range(HOPS):
        hops.append(graph.indices[graph.indptr[hops[-1]] + rng.integers(degrees[hops[-1]])])
    corpus, file = np.stack(hops, 1), folder / "walks.txt"
    file.write_text("\n".join(map(" ".join, names[corpus].tolist())))
    # From a file, gensim's threads never hold the interpreter's lock.
    model = Word2Vec(vector_size=DIMENSIONS, window=WINDOW, sg=1, negative=5, min_count=1, workers=THREADS)
    model.build_vocab_from_freq(dict(zip(names, np.bincount(corpus.ravel()).tolist())))
    model.train(corpus_file=str(file), total_words=corpus.size, epochs=1)
    return model.wv, time.perf_counter() - start


def with_nhop(nhop: Path, edges: Path, folder: Path, walks: int) -> tuple[KeyedVectors, float]:
    start, out = time.perf_counter(), folder / "vectors.txt"
    flags = f"--walks {walks} --walk-length {HOPS} --window {WINDOW} --dim {DIMENSIONS} --threads {THREADS}"
    subprocess.run([nhop, "embed", edges, "--out", out, *flags.split()], check=True, capture_output=True)
    seconds = time.perf_counter() - start
    return KeyedVectors.load_word2vec_format(out), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with edges.csv and group-edges.csv")
    parser.add_argument("--nhop", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    edges, labels = args.data / "edges.csv", args.data / "group-edges.csv"
    with tempfile.TemporaryDirectory() as folder:
        programs: list[Embed] = [
            partial(with_nhop, args.nhop, edges, Path(folder)),
            partial(with_gensim, edges, Path(folder)),
        ]
        vectors, first = programs[1](BUDGETS[-1])
        theirs = (BUDGETS[-1], score(vectors, labels), first)
        target = theirs[1] - NOISE

        def tried(embed: Embed, budgets: Iterable[int]) -> Iterator[tuple[int, float, float]]:
            for walks in budgets:
                vectors, seconds = embed(walks)
                yield walks, score(vectors, labels), seconds

        # gensim's runs take minutes, so it goes down from the budget that is known to do.
        *_, theirs = theirs, *takewhile(lambda run: run[1] >= target, tried(programs[1], BUDGETS[-2::-1]))
        found = [next(run for run in tried(programs[0], (*BUDGETS, 48, 56, 80)) if run[1] >= target), theirs]
        rounds = [[run[2] for run in found]]
        rounds += [[embed(run[0])[1] for embed, run in zip(programs, found)] for _ in range(args.rounds - 1)]
    seconds = [statistics.median(own) for own in zip(*rounds)]
    cells = [f"{own:.1f} s: {walks} walks, F1 {100 * f1:.1f}" for (walks, f1, _), own in zip(found, seconds)]
    print(f"| DeepWalk to gensim's F1 | {' | '.join(cells)} | **{seconds[1] / seconds[0]:.2f}x** | 5x |")


if __name__ == "__main__":
    main()
