"""The tables that commands write, as DataFrames."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ._inputs import Inputs

if TYPE_CHECKING:
    import pandas

_WHOLE = r"0|-?[1-9][0-9]{0,17}"


def read(path: Path, *inputs: Inputs) -> pandas.DataFrame:
    """nhop keeps ids and classes as text.

    Whole numbers and truths become so again, unless `inputs` had them as text.
    """
    import pandas

    table = pandas.read_parquet(path)
    for name in table.select_dtypes(exclude="number"):
        texts = pandas.Series(table[name].unique(), dtype=str)
        is_whole, is_truth = texts.str.fullmatch(_WHOLE).all(), texts.isin(["true", "false"]).all()
        if (is_whole or is_truth) and not any(each.has_as_text(texts.tolist()) for each in inputs):
            table[name] = table[name].astype("int64") if is_whole else table[name] == "true"
    return table


def vectors(table: pandas.DataFrame) -> pandas.DataFrame:
    """The columns of `table` that hold embeddings, by the nodes' ids, and types if they have several."""
    return table.set_index([name for name in ("type", "id") if name in table]).filter(
        regex=r"^embedding_\d+$"
    )
