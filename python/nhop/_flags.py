"""Keywords and their documentation, from the commands' own declarations.

`flags.json` is what `nhop reference --json` printed when the wheel was built.
"""

import difflib
import inspect
import json
import os
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from keyword import iskeyword
from pathlib import Path
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_DECLARATIONS = Path(__file__).with_name("flags.json")
_FILES = {"FILE", "DATA", "TRAIN,VALID,TEST"}
_TYPES = {"N": "int", "K": "int", "I": "int", "SECONDS": "int", "X": "float", "P": "float", "Q": "float"}


@dataclass(frozen=True)
class Flag:
    name: str
    aliases: list[str]
    help: str
    value: str | None
    """What the manual calls its value; `None` for a flag that takes none."""
    choices: list[str]
    is_repeated: bool
    is_value_optional: bool

    @property
    def keyword(self) -> str:
        return _keyword(self.name)

    @property
    def names_files(self) -> bool:
        return self.value in _FILES

    @property
    def annotation(self) -> str:
        if self.value in (None, "BOOL") or self.choices == ["true", "false"]:
            return "bool"
        if self.names_files:
            return "Any"
        if self.value == "RUN":
            return "str | PathLike[str]"
        one = f"Literal[{', '.join(map(json.dumps, self.choices))}]" if self.choices else "str | float"
        one = _TYPES.get(self.value or "", one) + (" | timedelta | date" if self.value == "TIME" else "")
        if self.is_repeated or "," in (self.value or ""):
            one = f"{one} | Iterable[{one}]"
        return f"bool | {one}" if self.is_value_optional else one

    def arguments(self, value: Any) -> list[str]:
        """What gives this flag `value` on the command line."""
        value = value.tolist() if hasattr(value, "tolist") else value
        if self.value is None and not isinstance(value, bool):
            raise TypeError(f"'{self.keyword}' is {value!r}; give True or False")
        if self.value is None or (value is True and self.is_value_optional):
            return [f"--{self.name}"] * value
        is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes)
        texts = [_text(each) for each in (value if is_list else [value])]
        return [f"--{self.name}={text}" for text in (texts if self.is_repeated else [",".join(texts)])]


def _keyword(name: str) -> str:
    return name.replace("-", "_") + "_" * iskeyword(name)


def _text(value: Any) -> str:
    if isinstance(value, timedelta):
        return f"{round(value.total_seconds() * 1000)}ms"
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


@cache
def _declared() -> dict[str, list[dict[str, Any]]]:
    return json.loads(_DECLARATIONS.read_text(encoding="utf-8"))


def flags_of(command: str) -> list[Flag]:
    return [Flag(**flag) for flag in _declared()[command]]


def find(command: str, keywords: Mapping[str, Any]) -> list[tuple[Flag, Any]]:
    """The flag of each of `keywords` that is not `None`, with its value."""
    known = {_keyword(name): flag for flag in flags_of(command) for name in [flag.name, *flag.aliases]}
    for keyword in keywords:
        if keyword not in known:
            hints = "".join(
                f"; did you mean '{name}'?" for name in difflib.get_close_matches(keyword, known, 1)
            )
            raise TypeError(f"{command}() has no keyword '{keyword}'{hints}")
    return [(known[keyword], value) for keyword, value in keywords.items() if value is not None]


def with_flags_of(command: str, *, without: Collection[str] = ()) -> Callable[[Function], Function]:
    """Lists the flags of `command` in a function's signature and docstring, in place of its `**keywords`."""

    def decorate(function: Function) -> Function:
        if not _DECLARATIONS.exists():  # A checkout lacks it, and can still import `nhop.exported`.
            return function
        signature = inspect.signature(function)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        flags = [flag for flag in flags_of(command) if flag.keyword not in [*without, *signature.parameters]]
        added = [
            inspect.Parameter(
                flag.keyword,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=f"{flag.annotation} | None",
            )
            for flag in flags
        ]
        function.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        lines = (f"{flag.keyword}: {' '.join(flag.help.split())}" for flag in flags)
        entries = "\n".join(textwrap.fill(line, 100, subsequent_indent="    ") for line in lines)
        function.__doc__ = (
            f"{inspect.getdoc(function)}\n\nKeywords, which are the flags of `nhop {command}`:\n\n{entries}"
        )
        return function

    return decorate
