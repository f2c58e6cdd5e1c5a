"""From a user's cells and arrays to a model's features, as nhop makes them."""

import math
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timezone
from itertools import chain, product
from typing import Any

import torch

TOKENS = 1 << 14
LEAST_CHANCE = 1 / 16384
BLANKS = {"", "na", "nan", "n/a", "#n/a", "null", "<na>", "\\n"}
WORDS = {"true": 1.0, "false": 0.0, "none": math.nan}
CLOCKS = ["%H:%M:%S", "%H:%M:%S.%f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]
TIMES = ["", *map("".join, product([" ", "T", ", "], CLOCKS, ["", "%z", " %z", " %Z"]))]
# For some formats and a text's shape, the form that last fitted. Trying them all takes a third of a second.
_FITTED: dict[tuple[str, ...], list[str]] = {}


def _category(cell: object) -> str:
    text = "" if cell is None else str(cell).strip()
    return "" if text.lower() in BLANKS else re.sub(r"^([+-]?\d+)\.0$", r"\1", text)


def _number(cell: object) -> float:
    text = _category(cell).lower() or "nan"
    return WORDS[text] if text in WORDS else float(text.replace(",", "."))


def _formatted(cell: object, decimal: str) -> float:
    if not isinstance(cell, str) or not _category(cell):
        return _number(cell)
    text = re.sub(rf"[^\deE+(\u2212{decimal}-]", "", cell)
    return float(re.sub("[(\u2212]", "-", text).replace(",", "."))


def _seconds(cell: object, formats: Sequence[str]) -> float:
    text = cell.isoformat() if isinstance(cell, date) else _category(cell)
    if text in ("", "NaT"):
        return math.nan
    # nhop's %B takes a month's short name too.
    days = (spelling for day in formats for spelling in (day, day.replace("%B", "%b")))
    fitted = _FITTED.setdefault((*formats, re.sub(r"\d", "0", text)), [])
    for form in chain(fitted, map("".join, product(days, TIMES))):
        with suppress(ValueError, re.error):
            time = datetime.strptime(text, form)
            fitted[:] = [form]
            return time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp()  # noqa: UP017, for Python 3.10
    raise ValueError(f"{text!r} is no date like those that the run was trained on")


def _items(cell: object) -> list[str]:
    if isinstance(cell, Iterable) and not isinstance(cell, str):
        return [_category(item) for item in cell]
    text = _category(cell)
    if text[:1] + text[-1:] in ("[]", "{}"):
        plain = r"[^,]+" if "," in text else r"\S+"
        found = re.findall(rf"""[\s,]*(?:"([^"]*)"|'([^']*)'|({plain}))""", text[1:-1])
        items = ["".join(forms) for forms in found]
    else:
        are_numbers = re.fullmatch(r"[\s\d.eE+-]+", text)
        items = re.split("[|;]" if re.search("[|;]", text) else r"\s" if are_numbers else ",", text)
    return [_category(item) for item in items if item.strip()]


def _encode(column: Mapping[str, Any], cell: object) -> list[float]:
    if "categories" in column:
        # A typed table can have a category that a table of text would take for a blank.
        single = cell if isinstance(cell, str) and cell in column["categories"] else _category(cell)
        present = set(_items(cell) if column["list"] else [single])
        return [float(value in present) for value in column["categories"]]
    scales, limit = column["scales"], column["limit"]
    if column["list"]:
        values = [_number(item) for item in _items(cell)] or [math.nan] * len(scales)
    elif "dates" in column:
        values = [_seconds(cell, column["dates"])]
    else:
        values = [_formatted(cell, column["decimal"]) if "decimal" in column else _number(cell)]
    filled = (
        scale["mean"] if math.isnan(value) else value for value, scale in zip(values, scales, strict=True)
    )
    scaled = (
        (value - scale["centre"]) / scale["spread"] for value, scale in zip(filled, scales, strict=True)
    )
    flag = [float(all(map(math.isnan, values)))] if column["flags_blanks"] else []
    return [max(-limit, min(limit, value)) for value in scaled] + flag


def encode_columns(
    steps: Sequence[Mapping[str, Any]], table: Mapping[str, Iterable[object]]
) -> list[torch.Tensor]:
    """The features of each column that `steps` name."""
    return [torch.tensor([_encode(step, cell) for cell in table[step["column"]]]) for step in steps]


def encode_words(fitted: Mapping[str, Any], table: Mapping[str, Iterable[object]]) -> torch.Tensor:
    """The features of the words in the columns of text."""
    places = {token: place for place, token in enumerate(fitted["vocabulary"])}
    rows = list(zip(*(table[name] for name in fitted["texts"]), strict=True))
    features = torch.zeros(len(rows), len(places))
    for row, cells in zip(features, rows, strict=True):
        for name, cell in zip(fitted["texts"], cells, strict=True):
            words = re.findall(r"[^\W_]+", _category(cell).lower())
            tokens = (zlib.crc32(f"{name} {word}".encode()) % TOKENS for word in words)
            row[[places[token] for token in tokens if token in places]] = 1
    return torch.nn.functional.normalize(features)


def rescale(fitted: Mapping[str, Any], x: torch.Tensor) -> torch.Tensor:
    """`x` with its measures scaled robustly, and followed by its times' cycles."""
    parts = [x.clone()]
    for scale in fitted["robust"]:
        parts[0][:, scale["feature"]] = torch.asinh(
            (x[:, scale["feature"]] - scale["centre"]) / scale["spread"]
        )
    for cycle in fitted["cycles"]:
        seconds = x[:, cycle["feature"], None].double() * cycle["spread"] + cycle["centre"]
        angle = math.tau * seconds / cycle["period"]
        is_known = 1 if cycle["flag"] is None else x[:, cycle["flag"], None] == 0
        parts.append(torch.cat([angle.sin(), angle.cos()], 1).float() * is_known)
    return torch.cat(parts, 1)


def encode_walks(edge_index: torch.Tensor, nodes: int, steps: int) -> torch.Tensor:
    """Each node's degree, and the chances that a random walk is back after 1 to `steps` steps."""
    degrees = torch.bincount(edge_index[1], minlength=nodes).double()
    ones, shape = degrees.new_ones(edge_index.shape[1]), (nodes, nodes)
    edges = torch.sparse_coo_tensor(edge_index.flip(0), ones, shape, check_invariants=True).coalesce()
    places, chances = torch.arange(nodes).repeat(2, 1), torch.ones_like(degrees)
    columns = [degrees.log1p()]
    for _ in range(steps):
        each = chances / degrees[places[1]].clamp(min=1)
        goes = each >= LEAST_CHANCE
        leaving = torch.sparse_coo_tensor(places[:, goes], each[goes], shape, check_invariants=True)
        spread = torch.sparse.mm(leaving, edges).coalesce()
        places, chances = spread.indices(), spread.values()
        is_back = places[0] == places[1]
        columns.append(torch.zeros_like(degrees).index_add_(0, places[0, is_back], chances[is_back]))
    return torch.stack(columns, 1).float()
