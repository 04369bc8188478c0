"""Read arrow text, dagitty and DOT. They share one grammar and differ in what an unquoted name may hold."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from ..core.errors import DataError

MAX_CHARACTERS = 1_000_000
_MAX_NESTING = 50

_HEADER = re.compile(
    r'(?:\s|(?:\#|//)[^\n]*+|/\*.*?\*/)*+(?:strict\s+)?(?:dag|pdag|digraph|graph)\b\s*(?:\w+|"[^"]*")?\s*(?=\{)',
    re.DOTALL | re.IGNORECASE,
)
_TOKEN = r"""
    (?P<skip>[^\S\n]+|\#[^\n]*|//[^\n]*|/\*.*?\*/{newline})
  | (?P<arrow><->|->|<-|--|→|←|↔)
  | (?P<quoted>"(?:[^"\\]|\\.)*"|`[^`]*`|'[^'\n]*')
  | (?P<mark>[;,\n{{}}\[\]=])
  | (?P<name>{name})
  | (?P<stray>.)
"""
_WORD = r"""(?!['#]|-\s|//|/\*)(?:(?!->|--)[^\s;,{}\[\]=<>"`→←↔])+"""
_WRAPPED = re.compile(_TOKEN.format(newline=r"|\n", name=_WORD), re.VERBOSE | re.DOTALL)
_PLAIN = re.compile(_TOKEN.format(newline="", name=rf"{_WORD}(?:[ \t]+{_WORD})*"), re.VERBOSE | re.DOTALL)
_ARROWS = {"→": "->", "←": "<-", "↔": "<->"}
_DOT_DIRECTIONS = {"both": "<->", "back": "<-", "none": "--"}
_LATENT = {("latent", ""), ("latent", "true"), ("unobserved", ""), ("observed", "no")}


class _Token(NamedTuple):
    kind: str
    text: str
    at: int


@dataclass
class Parsed:
    """The nodes in order of appearance, the latent ones, and each link as ``(left, arrow, right)``."""

    nodes: dict[str, None] = field(default_factory=dict)
    latent: list[str] = field(default_factory=list)
    links: list[tuple[str, str, str]] = field(default_factory=list)


def parse(text: str, max_links: int) -> Parsed:
    """Read graph text, or raise a ``DataError`` that points at the place where it goes wrong."""
    if len(text) > MAX_CHARACTERS:
        raise DataError(f"The graph text has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}.")
    return _Parser(text, max_links).read()


def quote(name: object) -> str:
    """Write a name so that arrow text reads it back."""
    text = str(name)
    token = _PLAIN.match(f"{text} ")
    if token and token.lastgroup == "name" and token.group() == text:
        return text
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


class _Parser:
    def __init__(self, text: str, max_links: int) -> None:
        header = _HEADER.match(text)
        matches = _WRAPPED.finditer(text, header.end()) if header else _PLAIN.finditer(text)
        self.tokens = (_token(match) for match in matches if match.lastgroup != "skip")
        self.text, self.wrapped, self.max_links = text, bool(header), max_links
        self.end = _Token("end", "", len(text.rstrip()))
        self.next = next(self.tokens, self.end)
        self.parsed = Parsed()

    def read(self) -> Parsed:
        if self.wrapped:
            self.operand(depth=0)
            self.accept(";")
        else:
            self.statements(depth=0)
        if self.next.kind != "end":
            self.fail("expected the end of the graph")
        return self.parsed

    def statements(self, depth: int) -> list[str]:
        """Read up to a closing brace or the end, and return every name on the way."""
        names: list[str] = []
        after_comma = False
        while self.next.kind not in ("}", "end"):
            if self.accept(";") or self.accept("\n"):
                after_comma = False
                continue
            start, before = self.next, len(self.parsed.links)
            names += self.statement(depth)
            listed, after_comma = after_comma, bool(self.accept(","))
            if (listed or after_comma) and depth == self.wrapped and len(self.parsed.links) == before:
                self.fail("put a list of names in braces, as in {a, b} -> c, or quote the name", start)
            if not (self.wrapped or after_comma or self.next.kind in (";", "\n", "}", "end")):
                self.fail("expected an arrow such as ->, or ';'. Put a name that holds symbols in quotes")
        return names

    def statement(self, depth: int) -> list[str]:
        first = self.next
        if self.wrapped and first.kind == "name":
            self.take()
            if self.accept("="):  # A setting such as rankdir=LR.
                self.name()
                return []
            if first.text in ("node", "edge", "graph") and self.next.kind == "[":
                self.attributes()
                return []
            if first.text == "subgraph":
                self.accept("name") or self.accept("quoted")
                return self.operand(depth)
            self.parsed.nodes[first.text] = None
            groups = [[first.text]]
        else:
            groups = [self.operand(depth)]
        arrows = []
        while arrow := self.accept("arrow"):
            arrows.append(_ARROWS.get(arrow.text, arrow.text))
            groups.append(self.operand(depth))
        opening, attributes = self.next, self.attributes()
        if _LATENT & attributes.items():
            if arrows:
                self.fail("a node is latent, not an arrow. Say so on its own, as in 'u [latent]'", opening)
            self.parsed.latent += groups[0]
        if "selected" in attributes:
            self.fail("graphs in which rows are selected on a node are not supported", opening)
        for left, written, right in zip(groups, arrows, groups[1:], strict=False):
            if len(self.parsed.links) + len(left) * len(right) > self.max_links:
                self.fail(f"the graph passes the limit of {self.max_links:,} edges", first)
            drawn = _DOT_DIRECTIONS.get(attributes.get("dir", ""), written)
            self.parsed.links += [(a, drawn, b) for a in left for b in right]
        return [name for group in groups for name in group]

    def operand(self, depth: int) -> list[str]:
        if opening := self.accept("{"):
            if depth > _MAX_NESTING:
                self.fail("braces are nested too deeply", opening)
            names = self.statements(depth + 1)
            if not self.accept("}"):
                self.fail("this brace is never closed", opening)
            return names
        name = self.name()
        self.parsed.nodes[name] = None
        return [name]

    def attributes(self) -> dict[str, str]:
        found = {}
        while opening := self.accept("["):
            while not self.accept("]"):
                if self.next.kind not in ("name", "quoted"):
                    self.fail("this bracket is never closed", opening)
                key = self.name()
                found[key] = self.name().lower() if self.accept("=") else ""
                self.accept(",") or self.accept(";")
            if not self.wrapped and not found.items() <= _LATENT:
                self.fail(
                    "only [latent] can follow a name. Put a name that holds brackets in quotes", opening
                )
        return found

    def name(self) -> str:
        if self.next.kind not in ("name", "quoted") or not self.next.text:
            self.fail("expected a name")
        return self.take().text

    def take(self) -> _Token:
        token, self.next = self.next, next(self.tokens, self.end)
        return token

    def accept(self, kind: str) -> _Token | None:
        return self.take() if self.next.kind == kind else None

    def fail(self, problem: str, token: _Token | None = None) -> NoReturn:
        at = (token or self.next).at
        lines = self.text[:at].split("\n")
        before, after = lines[-1][-40:].expandtabs(1), self.text[at : at + 40].split("\n")[0]
        raise DataError(
            f"Cannot read the graph at line {len(lines)}, column {len(lines[-1]) + 1}: {problem}.\n"
            f"    {before}{after}\n    {' ' * len(before)}^"
        )


def _token(match: re.Match[str]) -> _Token:
    kind, text = str(match.lastgroup), match.group()
    if kind == "quoted":
        text = re.sub(r'\\(["\\])', r"\1", text[1:-1]) if text[0] == '"' else text[1:-1]
    return _Token(text if kind == "mark" else kind, text, match.start())
