"""Frames, arrays and graphs as the files that nhop reads, so that they give what those files give."""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import _flags, _graphs

FOLDER = ".nhop-inputs"
"""Within a run's, as `nhop_graph::output` knows it."""


def _is(value: Any, module: str, name: str) -> bool:
    """`isinstance`, without importing a module that the caller does not use."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_path(value: Any) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def _table(frame: Any) -> Any:
    import pyarrow

    if _is(frame, "polars", "LazyFrame"):
        frame = frame.collect()
    if _is(frame, "pandas", "Series") or _is(frame, "polars", "Series"):
        frame = frame.to_frame()
    if not _is(frame, "pandas", "DataFrame"):
        return pyarrow.table(frame)
    frame = frame.rename(columns=str)
    # An Arrow column has one type. Numbers mixed with text are text, as they are in a CSV file.
    for place, (_, column) in enumerate(list(frame.items())):
        try:
            pyarrow.array(column, from_pandas=True) if column.dtype == object else None
        except (pyarrow.ArrowException, OverflowError):
            frame.isetitem(place, column.map(str, na_action="ignore"))
    return pyarrow.Table.from_pandas(frame)


def _write_table(frame: Any, path: Path) -> None:
    import pyarrow.ipc

    table = _table(frame)
    with pyarrow.ipc.new_file(
        str(path), table.schema, options=pyarrow.ipc.IpcWriteOptions(unify_dictionaries=True)
    ) as file:
        file.write_table(table)


def _writer(value: Any, keyword: str) -> tuple[str, Callable[[Path], object]]:
    """The ending of the file for `value`, and what writes it."""
    import numpy

    if (
        hasattr(value, "__arrow_c_stream__")
        or _is(value, "polars", "LazyFrame")
        or _is(value, "pandas", "Series")
    ):
        return ".arrow", lambda path: _write_table(value, path)
    if _is(value, "scipy.sparse", "spmatrix") or _is(value, "scipy.sparse", "sparray"):
        return ".npz", lambda path: sys.modules["scipy.sparse"].save_npz(
            path, value.tocsr(), compressed=False
        )
    if _is(value, "torch", "Tensor") or isinstance(value, numpy.ndarray):
        return ".npy", lambda path: numpy.save(path, _graphs.array(value), allow_pickle=False)
    raise TypeError(
        f"'{keyword}' holds a {type(value).__name__}; give a path, a DataFrame, an array or a SciPy matrix"
    )


class Inputs:
    """Writes what is in memory below `folder`, where the same content always gets the same path."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / FOLDER

    def _store(self, writers: Mapping[str, Callable[[Path], object]]) -> Path:
        """The folder with a file of each name."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder) as staging:
            written, digest = Path(staging, "new"), hashlib.sha256()
            written.mkdir()
            for name, write in writers.items():
                write(written / name)
                digest.update(os.fsencode(name))
                with open(written / name, "rb") as file:
                    while chunk := file.read(1 << 20):
                        digest.update(chunk)
                    os.fsync(file.fileno())
            kept = self.folder / digest.hexdigest()[:16]
            if not kept.exists():
                written.rename(kept)
        return kept

    def path(self, value: Any, keyword: str) -> str:
        if _is_path(value):
            return os.fsdecode(value)
        ending, write = _writer(value, keyword)
        return str(self._store({keyword + ending: write}) / (keyword + ending))

    def _paths(self, value: Any, keyword: str) -> Iterator[str]:
        if isinstance(value, Mapping):
            for kind, each in value.items():
                yield f"{kind if isinstance(kind, str) else ':'.join(kind)}={self.path(each, keyword)}"
        else:
            yield from (
                self.path(each, keyword) for each in (value if isinstance(value, list | tuple) else [value])
            )

    def _source(self, data: Any) -> str:
        """The path of DATA, which may be a database's tables by name."""
        if _is_path(data):
            return os.fsdecode(data)
        for name in data:
            if not isinstance(name, str) or "/" in name or name.startswith("."):
                raise ValueError(f"a table cannot be called {name!r}; give it a plain name")
        writers = ((name, *_writer(table, name)) for name, table in data.items())
        return str(self._store({name + ending: write for name, ending, write in writers}))

    def arguments(self, command: str, data: Any, keywords: Mapping[str, Any]) -> tuple[list[str], list[str]]:
        """The command line's flags for `data` and `keywords`, and its DATA if it has any."""
        if not (data is None or _is_path(data) or isinstance(data, Mapping)) or _is_graph(data):
            if keywords.get("edges") is not None:
                raise TypeError("give either 'data' or 'edges'")
            data, keywords = None, {**keywords, "edges": data}
        if _is_graph(graph := keywords.get("edges")):
            given = {key: value for key, value in keywords.items() if value is not None and key != "edges"}
            keywords = (_graphs.of_networkx if _is(graph, "networkx", "Graph") else _graphs.of_pyg)(
                graph, given
            )
        arguments = []
        for flag, value in _flags.find(command, keywords):
            arguments += flag.arguments(list(self._paths(value, flag.keyword)) if flag.names_files else value)
        return arguments, [] if data is None else [self._source(data)]

    def keep_those_of_run(self) -> None:
        """Removes the inputs that the run around them does not name."""
        # While a run is being replaced, its manifest may be one folder down.
        manifests = [*self.folder.parent.glob("run.json"), *self.folder.parent.glob(".nhop-next/run.json")]
        mentions = "".join(path.read_text(encoding="utf-8") for path in manifests)
        for folder in self.folder.glob("*"):
            if folder.name not in mentions:
                shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            self.folder.rmdir()

    def has_as_text(self, values: Iterable[str]) -> bool:
        """Whether a column of text among the frames has any of `values`."""
        import pyarrow.compute
        import pyarrow.ipc
        from pyarrow import types

        wanted = pyarrow.array(values, pyarrow.large_string())
        for path in self.folder.glob("*/*.arrow"):
            for column in pyarrow.ipc.open_file(pyarrow.memory_map(str(path))).read_all().columns:
                for chunk in (getattr(chunk, "dictionary", chunk) for chunk in column.chunks):
                    if any(
                        test(chunk.type)
                        for test in (types.is_string, types.is_large_string, types.is_string_view)
                    ):
                        if pyarrow.compute.is_in(chunk.cast(wanted.type), wanted).true_count:
                            return True
        return False


def _is_graph(value: Any) -> bool:
    return _is(value, "networkx", "Graph") or _is(value, "torch_geometric.data.data", "BaseData")
