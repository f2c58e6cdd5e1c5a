"""Write a seeded graph with MAG240M's layout and proportions, at a size of your choice."""

import argparse
from pathlib import Path

import numpy as np

WIDTH = 768
CLASSES = 153
PART = 20_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("papers", type=int)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    papers, root, rng = args.papers, args.out / "processed", np.random.default_rng(0)

    def save(name: str, array: np.ndarray) -> None:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(root / name, array)

    # Paper or author `i` works on topic `i % CLASSES`, and edges stay within a topic.
    def relation(name: str, each: float) -> None:
        sources = rng.integers(0, papers, int(each * papers))
        others = rng.integers(0, papers // CLASSES, len(sources)) * CLASSES + sources % CLASSES
        save(f"{name}/edge_index.npy", np.stack([sources, others]))

    relation("paper___cites___paper", 10.7)
    relation("author___writes___paper", 3.2)
    members = rng.integers(0, papers, int(0.37 * papers))
    homes = rng.integers(0, max(1, papers // 4700), len(members))
    save("author___affiliated_with___institution/edge_index.npy", np.stack([members, homes]))

    topics = np.arange(papers) % CLASSES
    save("paper/node_label.npy", np.where(rng.random(papers) < 0.0115, topics, np.nan))
    save("paper/node_year.npy", rng.choice([2018, 2019, 2020], papers, p=[0.8, 0.1, 0.1]))
    centres = 0.05 * rng.standard_normal((CLASSES, WIDTH), dtype=np.float32)
    features = np.lib.format.open_memmap(
        root / "paper/node_feat.npy", "w+", np.float16, (papers, WIDTH)
    )
    for first in range(0, papers, PART):
        own = centres[topics[first : first + PART]]
        features[first : first + PART] = own + rng.standard_normal(own.shape, dtype=np.float32)
    features.flush()


if __name__ == "__main__":
    main()
