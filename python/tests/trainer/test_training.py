"""`nhop.train` and its kin give what the command line does, from any kind of data."""

import http.client
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import networkx
import numpy as np
import pandas as pd
import polars
import pytest
import scipy.sparse
import torch
from safetensors.numpy import load_file
from torch_geometric.data import Data, HeteroData

import nhop

QUICK: dict[str, Any] = {"epochs": 12, "hidden": 16, "lr": 0.03, "verbose": False}


def command(*arguments: str) -> dict[str, Any]:
    program = Path(sys.executable).with_name("nhop")
    return json.loads(
        subprocess.run([program, *arguments, "--json"], check=True, stdout=subprocess.PIPE).stdout
    )


def weights(run: Path) -> dict[str, bytes]:
    return {name: values.tobytes() for name, values in load_file(run / "checkpoint.safetensors").items()}


def test_a_frame_gives_the_bits_of_its_file(users: pd.DataFrame, follows: pd.DataFrame) -> None:
    users.to_csv("users.csv", index=False)
    follows.to_csv("follows.csv", index=False)
    flags = (
        "--edges follows.csv --nodes users.csv --label churned --undirected --epochs 12 --hidden 16 --lr 0.03"
    )
    report = command("train", *flags.split(), "--fanouts=5,-1", "--out=run")
    command("predict", "run", "--out=predictions.csv")
    expected = pd.read_csv("predictions.csv")
    assert report["test"] > 0.9

    left_over = follows.set_axis(np.random.default_rng(0).permutation(len(follows)) * 3)
    mixed = users.assign(user=[str(id) if id % 2 else id for id in users.user])
    for edges, nodes in [
        (follows, users),
        (polars.from_pandas(follows).lazy(), polars.from_pandas(users)),
        ([left_over[:500], left_over[500:]], users.set_index("user")),
        (Path("follows.csv"), users.set_axis(np.random.default_rng(0).permutation(len(users)))),
        (follows, mixed),
    ]:
        run = nhop.train(edges=edges, nodes=nodes, label="churned", undirected=True, fanouts=[5, -1], **QUICK)
        assert weights(run.path) == weights(Path("run")) and run.report["test"] == report["test"]
        found = run.predict().astype({"id": int}) if nodes is mixed else run.predict()
        pd.testing.assert_frame_equal(found, expected.astype(found.dtypes), check_exact=True)
        assert found.id.dtype == np.int64
    assert nhop.load("run").report == report


def test_a_run_keeps_its_frames_and_no_others(users: pd.DataFrame, follows: pd.DataFrame) -> None:
    def train(nodes: pd.DataFrame, **keywords: Any) -> nhop.Run:
        return nhop.train(edges=follows, nodes=nodes, label="churned", out="run", **QUICK | keywords)

    with pytest.raises(nhop.NhopError, match="churned"):
        train(users.drop(columns="churned"))
    assert not Path("run").exists()
    first = train(users).predict()
    with pytest.raises(nhop.NhopError, match="--force"):
        train(users.assign(age=0.5))
    assert nhop.load("run").predict().equals(first)
    assert weights(train(users, resume=True, epochs=14).path) != {}
    train(users.drop(columns="plan"), force=True)
    assert len(list(Path("run").glob(".nhop-inputs/*/*"))) == 2

    passing = nhop.train(edges=follows, nodes=users, label="churned", **QUICK).path
    assert not passing.exists()


def test_a_run_predicts_embeds_and_becomes_a_pyg_model(users: pd.DataFrame, follows: pd.DataFrame) -> None:
    named = users.assign(user=users.user.astype(str), churned=users.churned == "yes")
    run = nhop.train(edges=follows, nodes=named, label="churned", **QUICK)
    predictions = run.predict()
    assert (
        predictions.id.tolist() == named.user.tolist()
        and (predictions.prediction == named.churned).mean() > 0.9
    )
    assert run.predict(ids=np.array([1007, 1002])).id.tolist() == ["1007", "1002"]
    assert (
        len(run.predict(edges=follows[follows.max(axis=1) < 1050], nodes=named[:50].drop(columns="churned")))
        == 50
    )
    assert run.embeddings().loc[named.user].shape == (len(users), 16)

    model = run.to_pyg()
    outputs = model(model.encode(named), torch.tensor(follows.to_numpy().T - 1000)).softmax(1).detach()
    np.testing.assert_allclose(outputs, predictions.filter(like="probability"), atol=1e-5)
    assert "srcdoc" in str(run._repr_html_()) and f"{run.report['test']:.4f}" in repr(run)


def test_a_run_takes_new_frames_and_starts_another(users: pd.DataFrame, follows: pd.DataFrame) -> None:
    is_old = follows.max(axis=1) < 1180
    run = nhop.train(edges=follows[is_old], nodes=users[:180], label="churned", **QUICK)
    added = run.predict(add=True, edges=follows[~is_old], nodes=users[180:])
    pd.testing.assert_frame_equal(added, run.predict(edges=follows, nodes=users), atol=1e-5)
    tested = set(run.predict(only="test").id)
    run = nhop.train(init=run, epochs=1)
    run = nhop.train(init=run, edges=follows, nodes=users, epochs=1)
    assert {each for each in run.predict(only="test").id if each < 1180} == tested


def test_other_libraries_graphs_give_one_result(users: pd.DataFrame, follows: pd.DataFrame) -> None:
    edges = follows.drop_duplicates().to_numpy().T - 1000
    x, y = users[["age"]].to_numpy() / 50, (users.churned == "yes").to_numpy().astype(int)
    matrix = scipy.sparse.coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(len(x), len(x)))
    data = Data(torch.tensor(x), torch.tensor(edges), y=torch.tensor(y))
    assert weights((run := nhop.train(data, **QUICK)).path) == weights(
        (other := nhop.train(matrix, features=x, labels=y, **QUICK)).path
    )
    assert run.predict().equals(other.predict())

    graph, users = networkx.Graph(), users.astype({"age": float})
    graph.add_nodes_from(
        (row["user"], {"age": row["age"], "id": row["churned"]}) for _, row in users.iterrows()
    )
    graph.add_edges_from(follows.to_numpy().tolist())
    run = nhop.train(graph, label="id", **QUICK)
    other = nhop.train(edges=follows, nodes=users, columns="age", label="churned", undirected=True, **QUICK)
    assert run.predict().equals(other.predict())


def test_masks_types_and_edges_values_carry_over(users: pd.DataFrame, follows: pd.DataFrame) -> None:
    ids, data = torch.arange(len(users)), HeteroData()
    data["user"].update(
        {"x": torch.randn(len(ids), 2), "y": ids % 2, "test_mask": ids >= 170, "train_mask": ids < 150}
    )
    data["shop"].num_nodes = 4
    data["shop", "user"].edge_index = torch.stack([ids % 4, ids])
    data["user", "user"].edge_index = torch.tensor(follows.to_numpy().T - 1000)
    run = nhop.train(data, model="rgcn", **QUICK | {"epochs": 30})
    assert run.predict(only="test").id.tolist() == list(range(170, 200)) and run.report["test"] > 0.9

    # Only the edge into a node tells its class.
    told = Data(
        torch.ones(len(ids), 1),
        torch.stack([ids.roll(1), ids]),
        (ids % 3 == 0).float()[:, None],
        ids % 3 == 0,
    )
    assert nhop.train(told, **QUICK | {"epochs": 60}).report["test"] == 1


def test_tune_embed_and_several_runs(users: pd.DataFrame, follows: pd.DataFrame) -> None:
    data = {"edges": follows, "nodes": users, "label": "churned", "epochs": 3, "verbose": False}
    tuned = nhop.tune(trials=2, **data)
    assert len(tuned.report["trials"]) == 2 and len(tuned.predict()) == len(users)
    several = nhop.train(runs=2, **data)
    assert len(several.report["runs"]) == 2
    with pytest.raises(nhop.UsageError, match="'runs'"):
        several.predict()

    vectors = nhop.embed(follows, dim=8, walks=10, verbose=False).loc[users.user].to_numpy()
    likeness = vectors @ vectors.T
    assert vectors.shape == (len(users), 8) and likeness[::2, ::2].mean() > likeness[::2, 1::2].mean()


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"epoch": 3}, TypeError, "did you mean 'epochs'"),
        ({"nodes": {1, 2}}, TypeError, "'nodes' holds a set"),
        ({"undirected": "no"}, TypeError, "'undirected'"),
        ({"dropout": 2}, nhop.UsageError, "--dropout.*below 1$"),
        ({"label": "-churn"}, nhop.NhopError, "-churn"),
        ({"gpu": [98, 99]}, nhop.NhopError, "GPU 98|driver"),
    ],
)
def test_a_mistake_is_an_exception(
    users: pd.DataFrame, follows: pd.DataFrame, keywords: dict[str, Any], error: type[Exception], words: str
) -> None:
    with pytest.raises(error, match=words):
        nhop.train(**{"edges": follows, "nodes": users, "label": "churned"} | QUICK | keywords)


def test_every_flag_is_a_keyword_with_its_help_and_type() -> None:
    manual = subprocess.run(
        [Path(sys.executable).with_name("nhop"), "train", "--help"], capture_output=True, text=True
    )
    flags = {flag.replace("-", "_") for flag in re.findall(r"^ {2,6}--([a-z0-9-]+)", manual.stdout, re.M)} - {
        "json"
    }
    assert len(flags) > 100 and flags == set(inspect.signature(nhop.train).parameters) - {"data", "verbose"}
    assert "lr: Adam's learning rate" in str(nhop.train.__doc__)

    calls = [
        "nhop.train(epochs=3, model='gat', gpu=[0, 1]).predict(top_k=3)",
        "nhop.train(epoch=3)",
        "nhop.tune(model='cnn')",
    ]
    Path("typed.py").write_text("\n".join(["import nhop", *calls]))
    Path("mypy.ini").write_text(
        "[mypy]\n[mypy-torch.*,torch_geometric.*,numpy.*,polars.*]\nfollow_imports = skip\n"
        "follow_imports_for_stubs = True"
    )
    found = subprocess.run([sys.executable, "-m", "mypy", "typed.py"], capture_output=True, text=True).stdout
    assert re.findall(r"^(.+?:\d+): error", found, re.M) == ["typed.py:3", "typed.py:4"], found


def test_a_run_explains_as_its_server_does_after_a_move(
    users: pd.DataFrame, follows: pd.DataFrame, tmp_path: Path
) -> None:
    run = nhop.train(edges=follows, nodes=users, label="churned", out=tmp_path / "run", **QUICK)
    [found] = run.explain(1007, top=3, class_="yes", out=tmp_path / "why.html")
    assert found["id"] == "1007" and "<svg" in (tmp_path / "why.html").read_text()
    rows = set(follows.astype(str).itertuples(index=False))
    assert [(edge["source"], edge["target"]) in rows for edge in found["edges"]] == [True] * 3

    moved = run.path.rename(tmp_path / "moved")
    command = [Path(sys.executable).with_name("nhop"), "serve", moved, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(line for line in server.stderr if line.startswith("listening")).split("//")[1]
            connection = http.client.HTTPConnection(address.strip(), timeout=60)
            connection.request("POST", "/explain", json.dumps({"ids": [1007], "top": 3, "class": "yes"}))
            [served] = json.load(connection.getresponse())["explanations"]
            connection.close()
        finally:
            server.terminate()
    assert server.returncode == 0
    for key in ("edges", "features"):
        assert served[key] == [pytest.approx(row, abs=1e-5) for row in found[key]]
