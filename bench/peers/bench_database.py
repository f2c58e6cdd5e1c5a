"""Time `nhop import` and an epoch of `nhop train` on a generated shop, and on one ten times its size."""

import argparse
import shutil
import statistics
import sys
from pathlib import Path

from bench_import import measure

SIZES = (1_000_000, 10_000_000)
DAY = 86_400
START = 1_600_000_000


def generate(folder: Path, rows: int) -> None:
    """Customers, products, orders and their lines, and an example for half the customers."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet

    rng = np.random.default_rng(0)
    customers, products, orders, lines = (rows * share // 100 for share in (4, 1, 30, 65))
    joined = START + rng.integers(0, 300 * DAY, customers)
    buyers = (customers * rng.random(orders) ** 2).astype(np.int64)
    asked = rng.permutation(customers)[: customers // 2]
    tables = {
        "db/customers": {
            "customer_id": np.arange(customers),
            "created": joined.astype("datetime64[s]"),
            "age": rng.normal(40, 10, customers),
            "town": rng.choice(list("abcdefgh"), customers),
        },
        "db/products": {"product_id": np.arange(products), "price": rng.lognormal(3, 1, products)},
        "db/orders": {
            "order_id": np.arange(orders),
            "customer_id": buyers,
            "discount": rng.random(orders),
            "created": (joined[buyers] + rng.integers(0, 700 * DAY, orders)).astype("datetime64[s]"),
        },
        "db/lines": {
            "order_id": rng.integers(0, orders, lines),
            "quantity": rng.exponential(2, lines),
            "product_id": (products * rng.random(lines) ** 3).astype(np.int64),
        },
        "examples": {
            "customer_id": asked,
            "keen": (asked < customers // 4).astype(np.int64),
            "time": (START + rng.integers(400 * DAY, 1000 * DAY, len(asked))).astype("datetime64[s]"),
        },
    }
    partial = folder.with_suffix(".partial")
    (partial / "db").mkdir(parents=True, exist_ok=True)
    for name, columns in tables.items():
        pyarrow.parquet.write_table(pa.table(columns), partial / f"{name}.parquet")
    partial.rename(folder)


def compare(folder: Path, nhop: Path, rounds: int) -> None:
    folder.mkdir(exist_ok=True)
    data = folder / "data"
    runs: dict[tuple[str, int], list[tuple[float, float]]] = {}
    for rows in SIZES * rounds:
        shop = folder / str(rows)
        if not shop.exists():
            measure(sys.executable, "-B", __file__, shop, "--generate", rows)
        labels = ("--examples", shop / "examples.parquet", "--entity", "customers", "--label", "keen")
        runs.setdefault(("importing", rows), []).append(
            measure(nhop, "import", shop / "db", *labels, "--out", data)
        )
        runs.setdefault(("an epoch and scores", rows), []).append(measure(nhop, "train", data, "--epochs", 1))
        shutil.rmtree(data)
    print("| Work | 1 million rows | 10 million rows | Time | Memory |")
    print("|---|---|---|---|---|")
    for work in ("importing", "an epoch and scores"):
        small, large = ([*map(statistics.median, zip(*runs[work, rows], strict=True))] for rows in SIZES)
        cells = [f"{seconds:.1f} s, {mib:.0f} MiB" for seconds, mib in (small, large)]
        cells += [f"{after / before:.1f}x" for before, after in zip(small, large)]
        print(f"| A database: {work} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="a folder for the databases")
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--nhop", type=Path, help="time this program")
    choice.add_argument("--generate", type=int, metavar="ROWS", help="only write one database")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.nhop:
        compare(args.path, args.nhop, args.rounds)
    else:
        generate(args.path, args.generate)


if __name__ == "__main__":
    main()
