"""Trains graph neural networks on your tables, on many GPUs and processes.

    run = nhop.train(edges=follows, nodes=users, label="churned")
    run.predict()

`nhop.pyg` has loaders for a PyTorch Geometric script of your own.
"""

from ._commands import embed, train, tune
from ._program import NhopError, UsageError, main
from ._run import Run, load

__all__ = ["NhopError", "Run", "UsageError", "embed", "load", "main", "train", "tune"]
