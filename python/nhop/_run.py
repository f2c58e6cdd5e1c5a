"""A trained model."""

from __future__ import annotations

import html
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _program, _results
from ._flags import with_flags_of
from ._inputs import Inputs
from ._program import UsageError

if TYPE_CHECKING:
    import pandas

    from .exported import Model


class Run:
    """What `train`, `tune` and `load` return.

    One that was trained without `out` lasts as long as this object.
    """

    def __init__(self, path: Path | None, report: dict[str, Any], scratch: object = None) -> None:
        self._path, self._report, self._scratch = path, report, scratch

    @property
    def report(self) -> dict[str, Any]:
        """The scores and settings, as `nhop train --json` prints them."""
        return self._report

    @property
    def path(self) -> Path:
        """The run's folder, which the command line takes too."""
        if self._path is None:
            raise UsageError(
                "'runs' and 'folds' train several models and keep none; train once more without them"
            )
        return self._path

    @with_flags_of("predict", without=["out"])
    def predict(self, data: Any = None, *, verbose: bool = False, **keywords: Any) -> pandas.DataFrame:
        """The predictions for the run's own data, or for other `data`, under your ids and class names."""
        if "out" in keywords:
            raise TypeError("predict() returns a DataFrame and takes no 'out'; save it with .to_parquet()")
        with tempfile.TemporaryDirectory() as folder:
            inputs, out = Inputs(Path(folder)), Path(folder, "predictions.parquet")
            self._apply("predict", inputs, data, {**keywords, "out": out}, verbose)
            return _results.read(out, inputs, Inputs(self.path))

    @with_flags_of("explain")
    def explain(
        self, ids: Any = None, *, data: Any = None, verbose: bool = False, **keywords: Any
    ) -> list[dict[str, Any]]:
        """The edges and columns that mattered most for each of `ids`, as in `nhop explain --json`."""
        with tempfile.TemporaryDirectory() as folder:
            found = self._apply("explain", Inputs(Path(folder)), data, {**keywords, "ids": ids}, verbose)
        return found["explanations"]

    def _apply(self, command: str, inputs: Inputs, data: Any, keywords: dict[str, Any], verbose: bool) -> Any:
        import pyarrow

        ids, out = keywords.pop("ids", None), keywords.pop("out", None)
        if ids is not None:
            # A command line is too short for many ids, and a comma in one would divide it.
            listed = list(ids) if hasattr(ids, "__iter__") and not isinstance(ids, str) else [ids]
            texts = [str(each.item() if hasattr(each, "item") else each) for each in listed]
            keywords["ids_file"] = pyarrow.table({"id": pyarrow.array(texts, pyarrow.large_string())})
        flags, source = inputs.arguments(command, data, keywords)
        flags += [f"--data={path}" for path in source] + ([] if out is None else [f"--out={os.fspath(out)}"])
        return _program.run([command, *flags, "--", str(self.path)], verbose=verbose)

    @with_flags_of("predict", without=["out", "embeddings"])
    def embeddings(self, data: Any = None, *, verbose: bool = False, **keywords: Any) -> pandas.DataFrame:
        """Each node's input to the last layer, or for a run on links its embedding, by id."""
        return _results.vectors(self.predict(data, verbose=verbose, embeddings=True, **keywords))

    def to_pyg(self) -> Model:
        """The model as a torch module of PyG's layers. Its `encode` turns your columns into its features."""
        from . import exported

        with tempfile.TemporaryDirectory() as folder:
            weights = Path(folder, "weights.safetensors")
            _program.run(["export", f"--out={weights}", "--", str(self.path)], verbose=False)
            return exported.load(weights)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        scores = (
            f"{part}={self.report[part]:.4f}"
            for part in ("valid", "test")
            if self.report.get(part) is not None
        )
        return f"Run({', '.join([str(self.report.get('metric', 'not ended')), *scores])})"

    def _repr_html_(self) -> str | None:
        """The page of `nhop report`, for a notebook."""
        if self._path is None:
            return None
        with tempfile.TemporaryDirectory() as folder:
            page = Path(folder, "report.html")
            _program.run(["report", f"--out={page}", "--", str(self._path)], verbose=False)
            text = html.escape(page.read_text(encoding="utf-8"))
        return f'<iframe sandbox srcdoc="{text}" style="width: 100%; height: 40rem; border: 0"></iframe>'


def load(path: str | os.PathLike[str]) -> Run:
    """The run that `out` or `nhop train --out` left in the folder `path`.

    Its report is empty if it has not ended.
    """
    folder = Path(path).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        page = Path(scratch, "report.html")
        command = ["report", f"--out={page}", "--no-columns", "--", str(folder)]
        [report] = _program.run(command, verbose=False)["reports"]
    return Run(folder, report or {})
