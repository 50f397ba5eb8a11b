"""The element that a file's or a column's name stands for, such as `Si`, `fe_ka`, `Hf La` or `block 7 Ca Kα1 (net)`."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple
from unicodedata import normalize

from semwire_node.chemistry.atoms import DETECTABLE, NUMBER

_BY_LOWER = {symbol.casefold(): symbol for symbol in DETECTABLE}
_LINE = re.compile(r"(?i)([klm])(?:[ab]|alpha|beta)?")
# The lightest elements that are mapped by each shell's lines. Without this, JEOL's `SL` would be sulphur.
_FIRST_WITH_SHELL = {"k": 0, "l": 21, "m": 57}
_OXIDE = re.compile(r"(?<![A-Za-z])([A-Z][a-z]\d?|[A-Z]\d|[A-Z](?=O\d))O\d?(?![A-Za-z])")
_WORD = re.compile(r"([^\W\d_]+)(\d*)")
_UNITS = {
    "weights": r"(?i)(?<![a-z])(wt|mass|weight|ppm)(?![a-z])",
    "atomic shares": r"(?i)(?<![a-z])(at\.? ?%|atom|mol)",
    "rates": r"(?i)(?<![a-z])cps(?![a-z])|/s\b",
    "percentages": "%",
}
# In capitals and with no line, these are signals: cathodoluminescence and secondary electrons.
_SIGNALS = ("CL", "SE")
_JEOL_SIGNALS = {"CP", "SL"}


class Named(NamedTuple):
    symbol: str
    shell: str
    """`k`, `l`, `m` or nothing."""
    place: int
    """Of its word in the name."""
    other_words: int
    doubt: str
    """What the name says the values are, if not counts."""


def element_in(name: str, cl_is_chlorine: bool = False) -> Named | None:
    """None if it names no element, or several equally well."""
    text = normalize("NFKC", name).replace("α", "a").replace("β", "b")
    doubt = next((unit for unit, pattern in _UNITS.items() if re.search(pattern, text)), "")
    if not doubt and _OXIDE.search(text):
        doubt = "weights"
    words = _WORD.findall(_OXIDE.sub(lambda oxide: oxide[1].rstrip("0123456789"), text))
    found: dict[tuple[bool, ...], list[Named]] = {}
    place = 0
    while place < len(words):
        word, digits = words[place]
        symbol, shell = _fused(word)
        taken = 1
        # `S1 K` is potassium in sample S1, but `Ca2 K` a second map of calcium.
        if symbol and not shell and place + 1 < len(words) and not (digits and len(symbol) == 1):
            shell = _shell(symbol, words[place + 1][0])
            taken += bool(shell)
        is_signal = word in _SIGNALS and not shell and not (cl_is_chlorine and word == "CL")
        if symbol and not is_signal:
            rank = bool(shell), bool(shell) or not digits, word.startswith(symbol)
            found.setdefault(rank, []).append(Named(symbol, shell, place, len(words) - taken, doubt))
        place += taken
    best = found[max(found)] if found else []
    return best[0] if len({each.symbol for each in best}) == 1 else None


def elements_in(names: Sequence[str]) -> list[Named | None]:
    """Names that belong together. What all of them start with is the specimen's name, and no element."""
    letters = zip(*filter(_could_hold_one, names), strict=False)
    shared = "".join(each[0] for each in takewhile(lambda each: len(set(each)) == 1, letters))
    prefix = re.sub(r"[^\W_]*$", "", shared)
    rests = [name.removeprefix(prefix) for name in names]
    # `Fe K` and `Fe L` do not start with a specimen's name.
    if not any((each := element_in(rest)) and not _LINE.fullmatch(each.symbol) for rest in rests if rest not in names):
        rests = list(names)
    words = {word for rest in rests for word, _ in _WORD.findall(rest)}
    symbols = [word for word in words if len(word) == 2 and word.casefold() in _BY_LOWER and word not in _SIGNALS]
    in_capitals = bool(symbols) and all(map(str.isupper, symbols)) and words.isdisjoint(_JEOL_SIGNALS)
    return [element_in(rest, in_capitals) for rest in rests]


def _could_hold_one(name: str) -> bool:
    return any(_fused(word)[0] for word, _ in _WORD.findall(name))


def _fused(word: str) -> tuple[str, str]:
    """The symbol and the shell in a word like `Fe`, `SiK` or `feka`."""
    if word.casefold() in _BY_LOWER:
        return _BY_LOWER[word.casefold()], ""
    for length in (2, 1):
        symbol = _BY_LOWER.get(word[:length].casefold(), "")
        # A small l or m would make lines of words like "mol" and "col".
        if symbol and word[length:] not in ("l", "m") and (shell := _shell(symbol, word[length:])):
            return symbol, shell
    return "", ""


def _shell(symbol: str, word: str) -> str:
    line = _LINE.fullmatch(word)
    shell = line[1].casefold() if line else ""
    return shell if shell and NUMBER[symbol] >= _FIRST_WITH_SHELL[shell] else ""
