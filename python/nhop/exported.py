"""Runs the file that `nhop export` wrote in PyTorch Geometric, on your own tables.

    model = nhop.exported.load("weights.safetensors")
    outputs = model(model.encode(pandas.read_csv("nodes.csv")), edge_index)

It needs torch_geometric and safetensors, and nothing else of nhop.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, timezone
from itertools import count, product, takewhile
from os import PathLike
from typing import Any

import torch
import torch_geometric
from safetensors import safe_open
from safetensors.torch import load_file

BLANKS = {"", "na", "nan", "n/a", "#n/a", "null", "<na>", "\\n"}
WORDS = {"true": 1.0, "false": 0.0, "none": math.nan}
CLOCKS = ["%H:%M:%S", "%H:%M:%S.%f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]
TIMES = ["", *map("".join, product([" ", "T", ", "], CLOCKS, ["", "%z", " %z", " %Z"]))]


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


def _seconds(cell: object, formats: Iterable[str]) -> float:
    text = cell.isoformat() if isinstance(cell, date) else _category(cell)
    if text in ("", "NaT"):
        return math.nan
    # nhop's %B takes a month's short name too.
    days = (spelling for day in formats for spelling in (day, day.replace("%B", "%b")))
    for form in map("".join, product(days, TIMES)):
        with suppress(ValueError, re.error):
            time = datetime.strptime(text, form)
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


class Scorer(torch.nn.Module):
    """Scores links from the product of their ends' embeddings."""

    def __init__(self, weights: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        relations, hidden = weights.get("scorer.relations"), weights.get("scorer.hidden.weight")
        self.relations = None if relations is None else torch.nn.Parameter(torch.empty_like(relations))
        self.hidden = None if hidden is None else torch.nn.Linear(len(hidden), len(hidden))
        self.output = None if hidden is None else torch.nn.Linear(len(hidden), 1)

    def forward(
        self, embeddings: torch.Tensor, pairs: torch.Tensor, relations: torch.Tensor | int = 0
    ) -> torch.Tensor:
        """The logits of `pairs`, a row of sources and one of destinations."""
        products = embeddings[pairs[0]] * embeddings[pairs[1]]
        if self.relations is not None:
            products = products * self.relations[relations]
        if self.hidden is None or self.output is None:
            return products.sum(-1)
        return self.output(self.hidden(products).relu()).squeeze(-1)


def _part(weights: Mapping[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    return {name.removeprefix(prefix): values for name, values in weights.items() if name.startswith(prefix)}


def _linear(weights: Mapping[str, torch.Tensor]) -> torch.nn.Module:
    if not weights:
        return torch.nn.Identity()
    return torch.nn.Linear(*weights["weight"].T.shape, bias="bias" in weights)


def _linears(weights: Mapping[str, torch.Tensor]) -> torch.nn.ModuleList:
    return torch.nn.ModuleList(map(_linear, takewhile(bool, (_part(weights, f"{at}.") for at in count()))))


def _norm(weights: Mapping[str, torch.Tensor]) -> torch.nn.Module:
    if not weights:
        return torch.nn.Identity()
    kind = torch.nn.BatchNorm1d if "running_mean" in weights else torch.nn.LayerNorm
    return kind(len(weights["weight"]))


class Block(torch.nn.Module):
    """What goes around one layer. A part that has no weights does nothing."""

    def __init__(self, weights: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        self.skip, self.norm = _linear(_part(weights, "skip.")), _norm(_part(weights, "norm."))
        self.head, self.feed_forward = (
            _linears(_part(weights, "head.")),
            _linears(_part(weights, "feed_forward.")),
        )
        self.head_norm = _norm(_part(weights, "head_norm."))
        if self.feed_forward:
            self.feed_forward.add_module("norm", _norm(_part(weights, "feed_forward.norm.")))

    def forward(
        self,
        output: torch.Tensor,
        residual: torch.Tensor | None,
        activation: Callable[[torch.Tensor], torch.Tensor],
    ) -> torch.Tensor:
        """The hidden layer, from the layer's `output`."""
        x = activation(self.norm(output)) + (0 if residual is None else self.skip(residual))
        if not self.feed_forward:
            return x
        widen, narrow, norm = self.feed_forward
        return x + activation(norm(narrow(activation(widen(x)))))


class Model(torch.nn.Module):
    """An exported run. `spec` is the file's metadata."""

    def __init__(self, spec: Mapping[str, Any], weights: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        self.spec = spec
        self.input = _linear(_part(weights, "input."))
        conv = getattr(torch_geometric.nn, spec["conv"])
        self.convs = torch.nn.ModuleList(conv(**arguments) for arguments in spec["layers"])
        self.blocks = torch.nn.ModuleList(
            Block(_part(weights, f"blocks.{at}.")) for at in range(len(self.convs))
        )
        self.scorer = Scorer(weights)
        self.load_state_dict(weights)

    def encode(self, table: Mapping[str, Iterable[object]], node_type: str = "node") -> torch.Tensor:
        """The features of a DataFrame, or a dictionary of columns. Any that came as an array follow them."""
        steps = [step for step in self.spec["columns"] if step["type"] == node_type and "column" in step]
        return torch.cat(
            [torch.tensor([_encode(step, cell) for cell in table[step["column"]]]) for step in steps], 1
        )

    def encode_array(self, array: torch.Tensor) -> torch.Tensor:
        """The features of an array's rows, in which the run took some columns for categories."""
        codes = {step["array_column"]: step["codes"] for step in self.spec["columns"] if "codes" in step}
        columns = array.split(1, 1)
        encoded = (
            part == torch.tensor(codes[at]) if at in codes else part for at, part in enumerate(columns)
        )
        return torch.cat([part.float() for part in encoded], 1)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        """Each node's logits or numbers; for a run on links, its embedding."""
        if self.spec.get("undirected"):
            edge_index = torch_geometric.utils.to_undirected(edge_index, num_nodes=len(x))
        if self.spec.get("reversed"):
            edge_index = torch.cat([edge_index, edge_index.flip(0)], 1)
        x = self.input(x)
        activation = getattr(torch.nn.functional, self.spec["activation"], torch.nn.Identity())
        head, hidden = self.blocks[-1].head, []
        for index, (conv, block) in enumerate(zip(self.convs, self.blocks, strict=True)):
            edges = (
                edge_index
                if self.spec.get("uses_edges", [True] * len(self.convs))[index]
                else edge_index[:, :0]
            )
            if self.spec["add_self_loops_first"]:
                edges, _ = torch_geometric.utils.add_self_loops(edges, num_nodes=len(x))
            output = conv(x) if self.spec["conv"] == "Linear" else conv(x, edges)
            if conv is self.convs[-1] and not head:
                return output
            x = block(output, x if self.spec.get("residual") else None, activation)
            hidden.append(x)
        x = self.blocks[-1].head_norm(torch.stack(hidden).sum(0) if self.spec.get("jumping_knowledge") else x)
        for index, linear in enumerate(head):
            x = linear(activation(x) if index > 0 else x)
        return x


def load(path: str | PathLike[str]) -> Model:
    """The model in the file `path`, ready to predict."""
    with safe_open(path, "pt") as file:
        spec = json.loads(file.metadata()["model"])
    return Model(spec, load_file(path)).eval()
