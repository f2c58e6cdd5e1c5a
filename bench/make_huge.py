"""Write a seeded data set of 2.2 billion edges (10 GB) straight in nhop's own format."""

import argparse
import json
from pathlib import Path

import numpy as np

NODES, DEGREE, WIDTH, CLASSES, PART = 22_000_000, 100, 10, 10, 100_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out, rng = parser.parse_args().out, np.random.default_rng(0)
    out.mkdir(parents=True)

    # A node's sources are of its class, one from each hundredth of the graph, and so in order.
    span, classes = NODES // DEGREE // CLASSES, np.arange(NODES, dtype=np.uint32) % CLASSES
    loops = 0
    with open(out / "sources.npy", "wb") as file:
        header = {"descr": "<u4", "fortran_order": False, "shape": (NODES * DEGREE,)}
        np.lib.format.write_array_header_1_0(file, header)
        for nodes in np.arange(NODES, dtype=np.uint32).reshape(-1, PART, 1):
            draws = rng.integers(span, size=(PART, DEGREE), dtype=np.uint32)
            sources = (draws + span * np.arange(DEGREE, dtype=np.uint32)) * CLASSES + nodes % CLASSES
            loops += int((sources == nodes).sum())
            file.write(sources.data)
    np.save(out / "offsets.npy", DEGREE * np.arange(NODES + 1, dtype=np.uint64))
    noise = rng.standard_normal((NODES, WIDTH), np.float32)
    np.save(out / "features.npy", noise + np.eye(CLASSES, WIDTH, dtype=np.float32)[classes])
    np.save(out / "labels.npy", classes.astype(np.float32)[:, None])

    features = {"width": WIDTH, "storage": "f32", "values": "features.npy"}
    arrays = {"offsets": "offsets.npy", "sources": "sources.npy"}
    statistics = {
        "degree_histogram": [0] * DEGREE.bit_length() + [NODES],
        "max_degree": DEGREE,
        "isolated_nodes": 0,
        "duplicate_edges": 0,
        "self_loops": loops,
    }
    manifest = {
        "format": "nhop-dataset",
        "version": 1,
        "requires": [],
        "node_types": [{"name": "node", "count": NODES, "features": features}],
        "edges": {"count": NODES * DEGREE, "relation_names": [], "statistics": statistics, **arrays},
        "labels": {"kind": "class", "outputs": CLASSES, "names": [], "values": "labels.npy"},
    }
    # The last nodes, whose edges lie past position 2^31.
    last = rng.permutation(np.arange(NODES - 52_000, NODES, dtype=np.uint32))
    for name, nodes in zip(("valid", "test", "train"), np.split(last, [1000, 2000])):
        np.save(out / f"{name}.npy", nodes)
        manifest[name] = {"count": len(nodes), "values": f"{name}.npy"}
    (out / "dataset.json").write_text(json.dumps(manifest))


if __name__ == "__main__":
    main()
