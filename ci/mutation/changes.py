"""Find the mechanical changes that can be made to one line of C or C++."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

NUMBERED = r"\b(?:ne|i|ir|iq|ik|iv|j|k|s|p|d)[a-z]?\d?(\d)\b"
OPPOSITES = {" + ": " - ", " - ": " + ", "+=": "-=", "-=": "+=", "_add_": "_sub_", "_sub_": "_add_"}
BOUNDS = {" < ": [" <= ", " + 1 < "], " <= ": [" < "], " > ": [" >= "], " >= ": [" > "], "MIN(": ["MAX("]}


def neighbours(digit: str) -> list[str]:
    """Return the dimensions next to one."""
    return [str(other) for other in (int(digit) - 1, int(digit) + 1) if 0 <= other <= 3]


def other_constant(number: str) -> list[str]:
    """Return a number that is a little larger."""
    if "." in number:
        return [f"{float(number) * 1.125 or 1.0:#.9g}"]
    return [str(int(number, 16 if "x" in number else 10) + 1)]


# Each kind's pattern, and what can take the place of its first group.
KINDS: list[tuple[str, str, Callable[[str], list[str]]]] = [
    ("bound", f"({'|'.join(map(re.escape, BOUNDS))})", BOUNDS.__getitem__),
    ("stride", r"\bnb[a-z]?\d?(\d)\b", neighbours),
    ("stride", r"\bnb\[(\d)\]", neighbours),
    ("index", NUMBERED, neighbours),
    ("index", r"\bne\[(\d)\]", neighbours),
    ("index", r"\[([a-z]\w*)\]", lambda _: ["0"]),
    ("sign", f"({'|'.join(map(re.escape, OPPOSITES))})", lambda sign: [OPPOSITES[sign]]),
    ("constant", r"(?<![\w.])(?<!n[be]\[)(?<!src\[)(0x[0-9a-fA-F]+\b|\d+\.\d+(?!\d*e)|\d+(?![\w.]))", other_constant),
]

# The parts of a line that are one expression, as the first group.
EXPRESSIONS = [
    r"^\s+for \([^;,=]+= ([^;,]+);[^;]*;[^;]*\) \{$",
    r"^\s+for \([^;]*;([^;]+);[^;]*\) \{$",
    r"^\s+(?:\} else )?if \((.+)\) \{$",
    r"^\s+(?:[\w:]+[ *&]+)+\w+ += ([^;{]+);$",
]
STATEMENT = r"^\s+((?!return|break|continue|case|else|if|for)(?:[*(].*|\w+(?:\[.*\]|\.\w+)*) *(?:[-+*|]?= .+|\(.*\));)$"
# Lines that compute nothing.
IDLE = r"assert|ASSERT|ABORT|UNUSED|LOCALS|constexpr|static |->type|prefetch|printf|\\$"


@dataclass(frozen=True)
class Change:
    """Another text for a part of a line."""

    kind: str
    start: int
    end: int
    text: str
    is_statement: bool

    def plain(self, line: str) -> str:
        """Return the line as it is changed."""
        return line[: self.start] + self.text + line[self.end :]

    def switched(self, line: str, number: int) -> str:
        """Return a line that has the change only while the mutant with this number is chosen."""
        own, switch = line[self.start : self.end], f"MUTANT({number})"
        if self.is_statement:
            both = f"{{ if ({switch}) {{ {self.text} }} else {{ {own} }} }}"
        else:
            both = f"({switch} ? ({self.text}) : ({own}))"
        return line[: self.start] + both + line[self.end :]


def within(part: re.Match[str], is_statement: bool) -> Iterator[Change]:
    """Yield the changes of an expression or a statement."""
    text = part[1]
    if text.count("(") != text.count(")"):
        return
    for kind, pattern, others in KINDS:
        for found in re.finditer(pattern, text):
            for other in others(found[1]):
                yield Change(kind, *part.span(1), text[: found.start(1)] + other + text[found.end(1) :], is_statement)
    if is_statement:
        yield Change("dropped", *part.span(1), ";", is_statement)


def changes(line: str) -> list[Change]:
    """Return every change of a line that starts a statement and has no comment."""
    if re.search(IDLE, line):
        return []
    parts = [part for pattern in EXPRESSIONS if (part := re.match(pattern, line))]
    if parts:
        return [change for part in parts for change in within(part, is_statement=False)]
    statement = re.match(STATEMENT, line)
    return list(within(statement, is_statement=True)) if statement else []
