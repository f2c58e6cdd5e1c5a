"""Writes the stubs of the modules whose keywords come from `flags.json`.

Usage: stubs.py FOLDER, which holds `nhop`.
"""

import ast
import importlib
import inspect
import sys
from pathlib import Path
from typing import Any

IMPORTS = """
from collections.abc import Iterable
from datetime import date, timedelta
from os import PathLike
from typing import Literal
"""


def declare(body: list[ast.stmt], owner: Any) -> None:
    """Cuts the functions in `body` to declarations, with the keywords and docstrings that `owner` has."""
    for node in body:
        if isinstance(node, ast.ClassDef):
            declare(node.body, getattr(owner, node.name))
        if not isinstance(node, ast.FunctionDef):
            continue
        function = getattr(owner, node.name)
        if hasattr(function, "__signature__"):
            known = {each.arg for each in node.args.args + node.args.kwonlyargs}
            for each in inspect.signature(function).parameters.values():
                if each.name not in known:
                    node.args.kwonlyargs.append(
                        ast.arg(each.name, ast.parse(each.annotation, mode="eval").body)
                    )
                    node.args.kw_defaults.append(ast.Constant(None))
            node.args.kwarg, node.decorator_list = None, []
        node.body = [ast.Expr(ast.Constant(inspect.getdoc(function) or ...))]


def main() -> None:
    sys.path.insert(0, sys.argv[1])
    for name in ("nhop._commands", "nhop._run"):
        module = importlib.import_module(name)
        tree = ast.parse(inspect.getsource(module))
        declare(tree.body, module)
        # After the docstring, and in place of the import from `__future__`.
        tree.body[1:2] = ast.parse(IMPORTS).body
        Path(inspect.getfile(module)).with_suffix(".pyi").write_text(
            ast.unparse(tree) + "\n", encoding="utf-8"
        )


if __name__ == "__main__":
    main()
