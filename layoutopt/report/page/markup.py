"""Builds HTML and SVG. Every string is text unless it was made here, so no name can become markup."""

import html
import re

from layoutopt.errors import printable

MAX_TEXT = 2000
_QUOTED = re.compile(r"(?<![^\s(])`(.{1,500}?)`(?=[\s,.:;)]|$)", re.DOTALL)


class Markup(str):
    """Already escaped."""


def tag(name: str, /, *children: str, **attributes: object) -> Markup:
    """`class_` stands for `class`, and `text_anchor` for `text-anchor`."""
    pairs = "".join(f' {key.rstrip("_").replace("_", "-")}="{_escaped(str(v))}"' for key, v in attributes.items())
    return Markup(f"<{name}{pairs}>{joined(*children)}</{name}>")


def joined(*parts: str) -> Markup:
    return Markup("".join(part if isinstance(part, Markup) else _escaped(part) for part in parts))


def lines(*parts: str) -> Markup:
    return Markup("\n".join(joined(part) for part in parts if part))


def prose(message: str) -> Markup:
    """A message, with the names that it quotes in backticks set as code."""
    parts = _QUOTED.split(clipped(message, MAX_TEXT))
    return joined(*(tag("code", part) if index % 2 else part for index, part in enumerate(parts)))


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def tail(name: str, length: int) -> str:
    """Exporters write names as paths, whose end tells them apart."""
    name = printable(name[-length - 1 :])
    return name if len(name) <= length else f"…{name[1 - length :]}"


def _escaped(text: str) -> str:
    return html.escape(printable(clipped(text, MAX_TEXT)))
