"""Recompute a run's test score from what nhop wrote, with NumPy alone.

recompute.py recall LISTS TEST  LISTS is of `nhop predict RUN --top-k 20 --include-held-out=test`, and each
                                line of TEST has a user and then its items.
recompute.py mrr RUN ROWS DIR   For ComplEx with reciprocals. ROWS is of `nhop predict RUN --embeddings`, and
                                DIR has the triples.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np


def recall(lists: str, test: str) -> float:
    listed = defaultdict(set)
    for user, item, _ in np.loadtxt(lists, str, delimiter=",", skiprows=1):
        listed[user].add(item)
    wanted = defaultdict(set)
    for user, *items in map(str.split, np.loadtxt(test, str, delimiter="|")):
        wanted[user].update(items)
    return float(np.mean([len(items & listed[user]) / len(items) for user, items in wanted.items() if items]))


def as_complex(rows: np.ndarray) -> np.ndarray:
    real, imaginary = np.split(rows, 2, axis=-1)
    return real + 1j * imaginary


def weights(run: str, name: str) -> np.ndarray:
    file = Path(run, "checkpoint.safetensors").read_bytes()
    start = 8 + int.from_bytes(file[:8], "little")
    entry = json.loads(file[8:start])[f"best.{name}"]
    first, end = (start + offset for offset in entry["data_offsets"])
    return np.frombuffer(file[first:end], np.float32).reshape(entry["shape"])


def mrr(run: str, rows: str, folder: str) -> float:
    table = np.loadtxt(rows, str, delimiter=",", skiprows=1)
    entity, keys = {name: at for at, name in enumerate(table[:, 0])}, table[:, 1:].astype(np.float32)
    names = json.loads(Path(run, "run.json").read_text())["data"]["relations"]
    relation = {name: at for at, name in enumerate(names)}
    parts = [np.loadtxt(next(Path(folder).glob(f"{part}.*")), str) for part in ("train", "valid", "test")]
    parts = [np.array([(entity[h], relation[r], entity[t]) for h, r, t in part]) for part in parts]
    forward, backward = (as_complex(weights(run, f"scorer.{name}")) for name in ("relations", "reciprocals"))
    ranks = []
    for turn, order in zip((forward, backward.conj()), ([0, 1, 2], [2, 1, 0])):
        known = defaultdict(list)
        for given, kind, answer in np.concatenate(parts)[:, order]:
            known[given, kind].append(answer)
        for batch in np.array_split(parts[2][:, order], 50):
            queries = as_complex(keys[batch[:, 0]]) * turn[batch[:, 1]]
            for (given, kind, answer), scores in zip(batch, np.hstack([queries.real, queries.imag]) @ keys.T):
                rivals = np.delete(scores, known[given, kind])
                ranks.append(1 + (rivals > scores[answer]).sum() + (rivals == scores[answer]).sum() / 2)
    return float(np.mean(1 / np.array(ranks)))


if __name__ == "__main__":
    print(recall(*sys.argv[2:]) if sys.argv[1] == "recall" else mrr(*sys.argv[2:]))
