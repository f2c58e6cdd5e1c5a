"""Time `nhop import` on CSV edge lists, in turn with pandas and SciPy making the same CSR."""

import argparse
import os
import shutil
import statistics
import sys
import time
from pathlib import Path

DEGREE = 20
SIZES = (10_000_000, 100_000_000)


def generate(path: Path, edges: int) -> None:
    """Uniform edges in no order, which is the worst case for every cache."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    ends = np.random.default_rng(0).integers(0, edges // DEGREE, (2, edges), dtype=np.int32)
    partial = path.with_suffix(".partial")
    pyarrow.csv.write_csv(pa.table({"src": ends[0], "dst": ends[1]}), partial)
    partial.rename(path)


def convert(path: Path, out: Path, engine: str) -> None:
    """Rows by destination with sorted sources, on disk. The ids are taken for row numbers."""
    import numpy as np
    import pandas as pd
    import scipy.sparse

    table = pd.read_csv(path, dtype=np.int32, engine=engine)
    sources, destinations = table["src"].to_numpy(), table["dst"].to_numpy()
    nodes = int(max(sources.max(), destinations.max())) + 1
    ones = np.ones(len(sources), dtype=np.int8)
    matrix = scipy.sparse.coo_array((ones, (destinations, sources)), shape=(nodes, nodes)).tocsr()
    out.mkdir()
    for name, array in [("offsets", matrix.indptr), ("sources", matrix.indices)]:
        with (out / f"{name}.npy").open("wb") as file:
            np.save(file, array)
            file.flush()
            os.fsync(file.fileno())


def measure(*command: object) -> tuple[float, float]:
    """The seconds and the peak MiB of a command."""
    words = [str(word) for word in command]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(words[0], words, os.environ, file_actions=quiet), 0)
    if status:
        sys.exit(f"{' '.join(words)} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def compare(folder: Path, nhop: Path, rounds: int) -> None:
    folder.mkdir(exist_ok=True)
    this, out = (sys.executable, "-B", __file__), folder / "out"
    print("| Work | nhop s | pandas s (pyarrow, C) | Speed | Peak MiB: nhop, result, pandas |")
    print("|---|---|---|---|---|")
    for edges in SIZES:
        file = folder / f"{edges}.csv"
        if not file.exists():
            measure(*this, file, "--generate", edges)
        commands: list[tuple[object, ...]] = [
            (*this, file, "--engine", "pyarrow"),
            (*this, file, "--engine", "c"),
            (nhop, "import", "--edges", file),
        ]
        runs: list[list[tuple[float, float]]] = [[], [], []]
        for _ in range(rounds):
            for command, own in zip(commands, runs, strict=True):
                shutil.rmtree(out, ignore_errors=True)
                own.append(measure(*command, "--out", out))
        result = sum(part.stat().st_size for part in out.iterdir()) / 2**20
        shutil.rmtree(out)
        arrow, c, ours = ([*map(statistics.median, zip(*own, strict=True))] for own in runs)
        peer = min(arrow, c)
        print(
            f"| Importing {edges // 10**6} million edges | {ours[0]:.2f} | {arrow[0]:.2f}, {c[0]:.2f} "
            f"| **{peer[0] / ours[0]:.2f}x** | {ours[1]:.0f}, {result:.0f}, {peer[1]:.0f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="a folder for the files; or one file")
    parser.add_argument("--nhop", type=Path, help="compare with this program")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--generate", type=int, metavar="EDGES", help="only write the file")
    parser.add_argument("--engine", choices=["pyarrow", "c"], default="pyarrow")
    parser.add_argument("--out", type=Path, default=Path("csr"))
    args = parser.parse_args()
    if args.nhop:
        compare(args.path, args.nhop, args.rounds)
    elif args.generate:
        generate(args.path, args.generate)
    else:
        convert(args.path, args.out, args.engine)


if __name__ == "__main__":
    main()
