"""The arithmetic in a solution's prose: "so 38 cats + 25 cats = 63 cats are left" holds `38 + 25 = 63`."""

import ast
import operator
import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

_SPELLINGS = (
    (r"\\boxed\{([^{}]*)\}", r"\1"),
    (r"\\text\{[^{}]*\}|\([^()\d]*\)|\\?[$€£]|\\[()\[\]]|\\left|\\right", " "),
    (r"\\d?frac\{([\d. ]+)\}\{([\d. ]+)\}", r"(\1 / \2)"),
    # "Total = 8 * 45", and below it "Total = 360"
    (r"(?m)^([^=\n]++)=([^=\n]++)\n++(?:\1| *)=(?= *-?\d[^-+*/\n]*+$)", r"\1=\2 ="),
    (r"(?<=\d),(?=\d{3}\b)", ""),
    (r"\\times|\\cdot|[×·]|(?<![^\s\d])x(?=\s*[\d(])", " * "),
    (r"\\div|÷", " / "),
    (r"[−–]", "-"),
    (r"(?<=[\d)])(?: *[^\W\d_]++(?:['/-][^\W\d_]++)*+){1,5}(?= *[-+*/=)])", " "),  # what a number counts
)
_NUMBER = r"(?:\d++(?:\.\d++)?|\.\d++)"
_TERM = rf"[( ]{{0,4}}-?{_NUMBER}[ )]{{0,6}}"
_CHAIN = re.compile(rf"(?<![\w.]){_TERM}(?:[-+*/=] *{_TERM}){{2,40}}")
_OPERATIONS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_MOST_DECIMALS = 12  # that are checked: a model writes numbers as floating point rounds them
_MOST_CHARACTERS = 4000  # Python reads no integer of many more digits


class Sum(NamedTuple):
    text: str
    operands: set[Fraction]
    result: Fraction
    is_true: bool


def sums_in(solution: str) -> list[str]:
    """The last sum and those that lead to it. Empty if one of them is false."""
    if len(solution) > _MOST_CHARACTERS:
        return []
    for pattern, plain in _SPELLINGS:
        solution = re.sub(pattern, plain, solution)
    needed: list[Sum] = []
    for one in reversed({one.text: one for one in _sums(solution)}.values()):
        if not needed or any(abs(one.result) in later.operands for later in needed):
            needed.append(one)
    return [one.text for one in reversed(needed)] if all(one.is_true for one in needed) else []


def _sums(text: str) -> Iterator[Sum]:
    for chain in _CHAIN.findall(re.sub(" +", " ", text)):
        *sides, last = ("".join(side.split()) for side in chain.split("="))
        sides = [side for side in sides if re.search(r"[\d)][-+*/]", side)]
        if not sides or not re.fullmatch(rf"-?{_NUMBER}", last := last.rstrip(")")):
            continue
        sides[0] = sides[0][sides[0].count("(") - sides[0].count(")") :]  # a sum may stand in brackets
        sides = [re.sub(r"^\(([^()]*)\)$", r"\1", side) for side in sides]
        decimals = len(last.partition(".")[2])
        rounding, result = Fraction(bool(decimals), 10 ** min(decimals, _MOST_DECIMALS) * 2), Fraction(last)
        try:
            is_true = all(abs(_value(side, ast.parse(side, mode="eval").body) - result) <= rounding for side in sides)
        except (SyntaxError, ZeroDivisionError):
            is_true = False
        spaced = (re.sub(r"(?<=[\d)])([-+*/])", r" \1 ", side) for side in sides)
        yield Sum(" = ".join([*spaced, last]), set(map(Fraction, re.findall(_NUMBER, sides[0]))), result, is_true)


def _value(source: str, node: ast.expr) -> Fraction:
    if isinstance(node, ast.BinOp):
        return Fraction(_OPERATIONS[type(node.op)](_value(source, node.left), _value(source, node.right)))
    if isinstance(node, ast.UnaryOp):
        return -_value(source, node.operand)
    return Fraction(source[node.col_offset : node.end_col_offset])
