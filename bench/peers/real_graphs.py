"""Write Amazon Photo, tolokers and minesweeper as make_graph.py would, undirected and with one split."""

import argparse
from pathlib import Path

import numpy as np
import scipy.sparse

from make_graph import symmetrise, write_task


def write(
    out: Path, ends: np.ndarray, feats: np.ndarray, labels: np.ndarray, splits: list[np.ndarray]
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    low, high = np.sort(ends.astype(np.int64), 0)
    np.save(out / "edges.npy", symmetrise(np.unique((low * len(labels) + high)[low != high]), len(labels)))
    np.save(out / "feat.npy", feats.astype(np.float32))
    write_task(out, labels.astype(np.int64), splits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with their .npz files somewhere in it")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    for name in ("tolokers", "minesweeper"):
        file = np.load(next(args.data.rglob(f"{name}.npz")))
        splits = [np.flatnonzero(file[f"{split}_masks"][0]) for split in ("train", "val", "test")]
        write(args.out / name, file["edges"].T, file["node_features"], file["node_labels"], splits)
    file = np.load(next(args.data.rglob("amazon_electronics_photo.npz")))
    edges, feats = (
        scipy.sparse.csr_array(tuple(file[f"{name}_{part}"] for part in ("data", "indices", "indptr")))
        for name in ("adj", "attr")
    )
    nodes = len(file["labels"])
    splits = np.split(np.random.default_rng(0).permutation(nodes), [nodes * 6 // 10, nodes * 8 // 10])
    write(args.out / "photo", np.stack(edges.nonzero()), feats.toarray(), file["labels"], splits)


if __name__ == "__main__":
    main()
