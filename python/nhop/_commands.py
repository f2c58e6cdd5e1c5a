"""The commands that learn. Their keywords are the flags' names, with underscores."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _program, _results
from ._flags import with_flags_of
from ._inputs import Inputs
from ._run import Run

if TYPE_CHECKING:
    import pandas


def _learn(command: str, data: Any, verbose: bool, keywords: dict[str, Any]) -> Run:
    out, scratch = keywords.pop("out", None), tempfile.TemporaryDirectory(prefix="nhop-")
    folder = Path(scratch.name, "run") if out is None else Path(out).absolute()
    is_kept = out is not None or not (keywords.get("folds") or keywords.get("runs") not in (None, 1))
    inputs, is_new = Inputs(folder), not folder.exists()
    try:
        flags, source = inputs.arguments(command, data, keywords | {"out": folder if is_kept else None})
        report = _program.run([command, *flags, "--", *source], verbose=verbose)
    except BaseException:
        scratch.cleanup()
        raise
    finally:
        inputs.keep_those_of_run()
        if is_new and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
    # A run that starts from a temporary one may read that one's frames.
    return Run(folder if is_kept else None, report, (scratch, keywords.get("init")))


@with_flags_of("train")
def train(data: Any = None, *, verbose: bool = True, **keywords: Any) -> Run:
    """Trains a model, as `nhop train` does.

    `data` is a path or a data set's name, a PyG `Data` or `HeteroData`, a NetworkX graph, a SciPy matrix, or
    a dictionary of a database's tables. A keyword that names a file also takes a pandas or Polars frame, an
    array, a list of those, or a dictionary of them by type. With `verbose=False`, no progress is shown.
    """
    return _learn("train", data, verbose, keywords)


@with_flags_of("tune")
def tune(data: Any = None, *, verbose: bool = True, **keywords: Any) -> Run:
    """Looks for the settings with the best validation score, and trains those. It takes what `train` does."""
    return _learn("tune", data, verbose, keywords)


@with_flags_of("embed", without=["out", "resume", "force"])
def embed(data: Any = None, *, verbose: bool = True, **keywords: Any) -> pandas.DataFrame:
    """Learns a vector for each node from the edges alone, and returns them by id.

    `.attrs["report"]` has the scores.
    """
    if "out" in keywords:
        raise TypeError("embed() returns a DataFrame and takes no 'out'; save it with .to_parquet()")
    with tempfile.TemporaryDirectory() as folder:
        inputs, out = Inputs(Path(folder)), Path(folder, "vectors.parquet")
        flags, source = inputs.arguments("embed", data, keywords)
        report = _program.run(["embed", f"--out={out}", *flags, "--", *source], verbose=verbose)
        vectors = _results.vectors(_results.read(out, inputs))
    vectors.attrs["report"] = {key: value for key, value in report.items() if key != "out"}
    return vectors
