"""Other libraries' graphs, as keywords that hold tables and arrays. The caller's own keywords win."""

from collections import Counter
from typing import Any

_MASKS = ("train_mask", "val_mask", "valid_mask", "test_mask")


def array(values: Any) -> Any:
    """A tensor on any device, or an array, as NumPy's."""
    if not hasattr(values, "detach"):
        return values
    import torch

    dense = values.detach().to_dense().cpu().as_subclass(torch.Tensor)
    return (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy()


def _node_table(store: Any, split: Any) -> Any:
    """The nodes' numbers and masks.

    Of masks with a column for each of several splits, `split` chooses one.
    """
    import numpy
    import pyarrow

    masks = {name: array(store[name]).astype(bool) for name in _MASKS if name in store}
    chosen = {name: mask if mask.ndim == 1 else mask[:, split] for name, mask in masks.items()}
    return pyarrow.table({"id": numpy.arange(store.num_nodes)} | chosen)


def _edge_table(store: Any) -> tuple[Any, list[str]]:
    """The edges, and their columns that are features."""
    import pyarrow

    if "edge_index" not in store:
        raise ValueError("the graph has no 'edge_index'; nhop reads the edges from that")
    columns = dict(zip(["source", "target"], array(store.edge_index), strict=True))
    columns |= {
        name: array(store[name]).reshape(-1) for name in ("edge_weight", "edge_type") if name in store
    }
    rows = (
        array(store.edge_attr).reshape(store.num_edges, -1).T
        if "edge_attr" in store and store.num_edges
        else []
    )
    features = {f"edge_attr_{place}": column for place, column in enumerate(rows)}
    return pyarrow.table(columns | features), list(features)


def of_pyg(data: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """A `Data` or `HeteroData`: `x`, `y` or what `label` names, the masks, and the edges' values."""
    keywords, is_typed = dict(keywords), hasattr(data, "node_types")
    label = keywords.pop("label", None)
    split = keywords.pop("split") if isinstance(keywords.get("split"), int) else 0
    nodes = dict(zip(data.node_types if is_typed else ["node"], data.node_stores, strict=True))
    labels = {name: store[label or "y"] for name, store in nodes.items() if (label or "y") in store}
    if label is not None and not labels:
        raise ValueError(f"'label' is {label!r}, which is no attribute of the graph's nodes")
    if len(labels) > 1:
        if keywords.get("entity") not in labels:
            raise ValueError(f"the types {', '.join(labels)} all have labels; choose one with 'entity'")
        labels = {keywords["entity"]: labels[keywords["entity"]]}
    by_type = {
        "nodes": {name: _node_table(store, split) for name, store in nodes.items()},
        "features": {
            name: array(store.x).reshape(len(store.x), -1) for name, store in nodes.items() if "x" in store
        },
        "labels": labels,
    }
    found: dict[str, Any] = {key: own if is_typed else own["node"] for key, own in by_type.items() if own}

    tables, features = zip(*map(_edge_table, data.edge_stores), strict=True) if data.edge_stores else ([], [])
    if is_typed:
        # PyG tells relations of one name, such as its default `to`, apart by their ends.
        uses = Counter(relation for _, relation, _ in data.edge_types)
        kinds = [(a, name if uses[name] == 1 else f"{a}_{name}_{b}", b) for a, name, b in data.edge_types]
        found["edges"] = dict(zip(kinds, tables, strict=True))
    else:
        found["edges"] = tables[0]
    columns = {name for table in tables for name in table.column_names}
    named = {
        key: name for key, name in [("weight", "edge_weight"), ("relation", "edge_type")] if name in columns
    }
    roles: dict[str, Any] = {
        "id": "id",
        "src": "source",
        "dst": "target",
        "edge_features": max(features, key=len, default=[]),
    }
    return found | named | roles | keywords


def of_networkx(graph: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """A graph whose nodes' and edges' attributes are the columns. An undirected one's edges go both ways."""
    import pandas

    def table(leading: dict[str, list[Any]], attributes: list[dict[str, Any]]) -> tuple[Any, list[str]]:
        frame, names = pandas.DataFrame(attributes, index=range(len(attributes))), []
        for place, (name, nodes) in enumerate(leading.items()):
            while name in frame.columns:
                name += "_"
            frame.insert(place, name, [node if isinstance(node, int | str) else str(node) for node in nodes])
            names.append(name)
        return frame, names

    sources, targets, attributes = ([edge[part] for edge in graph.edges(data=True)] for part in range(3))
    nodes, [key] = table({"id": list(graph)}, [values for _, values in graph.nodes(data=True)])
    edges, [source, target] = table({"source": sources, "target": targets}, attributes)
    roles = {"id": key, "src": source, "dst": target, "undirected": not graph.is_directed()}
    return {"nodes": nodes, "edges": edges} | roles | keywords
