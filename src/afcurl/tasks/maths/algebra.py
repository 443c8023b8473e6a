"""The child process's program: reads [answer, gold, tolerance] lines and prints whether the two are equal."""

import faulthandler
import json
import re
import sys
from contextlib import suppress
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from math_verify import verify
from sympy.core.evalf import PrecisionExhausted
from sympy.parsing import sympy_parser

_MAX_BITS = 2_000_000
_MEMORY_BYTES = 2_000_000_000
_ORPHAN_SECONDS = 20
_ROUNDING = sympy.Rational(1, 10**6)
_CONVERSION = ConversionConfig(interpret_as_mixed_fractions=False, lowercase_symbols=False)
_REWRITES = [
    (r"(?<![\d.^_{])(\d+) ?\\frac\{(\d+)\}\{(\d+)\}(?! ?[\\a-zA-Z(^])", r"(\1+\\frac{\2}{\3})"),
    (r"(?<![\d.])([1-9]\d{0,2}(?:,\d{3})+)(?!\d)", lambda match: match[1].replace(",", "")),
    (r"(\d+(?:\.\d+)?)[eE]([-+]?\d+)(?![\d.])", r"(\1\\cdot 10^{\2})"),
    (r"(\d+(?:\.\d+)?) ?°", r"(\1\\cdot\\pi/180)"),
    (r"(?<=\d) ?: ?(?=\d)", "/"),
]


def equal(answer: str, gold: str, tolerance: float) -> bool:
    given, wanted = _parse(answer), _parse(gold)
    if not all(isinstance(value, sympy.Expr) and not value.free_symbols for value in (given, wanted)):
        if isinstance(given, sympy.Eq) and isinstance(wanted, sympy.Eq):
            ratio = sympy.simplify((given.lhs - given.rhs) / (wanted.lhs - wanted.rhs))
            return bool(ratio.is_number and ratio.is_finite and not ratio.is_zero)
        if isinstance(given, sympy.Expr) and isinstance(wanted, sympy.Expr):
            # math-verify compares a lone symbol by its name, ignoring case, and chops small differences to zero.
            return bool(sympy.simplify(given.doit() - wanted.doit()).is_zero)
        return bool(verify(wanted, given, float_rounding=60, numeric_precision=60, timeout_seconds=None))
    given, wanted = given.doit(), wanted.doit()
    if given.has(sympy.nan, sympy.zoo) or given.is_infinite or wanted.is_infinite:
        return bool(given == wanted and given.is_extended_real)
    try:
        # Precision is raised until the difference shows, so no tolerance hides a small one.
        gap = abs((given - wanted).evalf(15, maxn=1000, strict=True))
    except PrecisionExhausted:
        return True
    rounded = re.search(r"\.\d*[1-9]", f"{answer} {gold}") and not (given.is_Integer and wanted.is_Integer)
    return bool(gap <= max(tolerance, _ROUNDING if rounded else 0) * abs(wanted.evalf(15)))


@lru_cache(maxsize=4096)
def _parse(text: str) -> Any:
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)  # type: ignore[call-overload]
    if re.search(r"\d +\d|[^ -~]|[%#\"]", text):
        raise ValueError("the parser would join or skip part of it")
    expression = latex2sympy(text, normalization_config=None, conversion_config=_CONVERSION)
    for part in sympy.postorder_traversal(expression):
        if _is_huge(part):
            raise OverflowError(text)
    constants = {"i": sympy.I, "e": sympy.E}
    return expression.xreplace({s: constants[s.name] for s in expression.free_symbols if s.name in constants})


def _is_huge(part: Any) -> bool:
    """Judged from the inside out, before anything is multiplied out."""
    if isinstance(part, sympy.Pow) and part.is_number and part.base != 0:
        return bool(abs(part.exp.evalf(5) * sympy.log(abs(part.base.evalf(15)), 2).evalf(5)) > _MAX_BITS)
    if isinstance(part, sympy.factorial) and part.is_number:
        return bool(abs(part.args[0].evalf(5)) > _MAX_BITS / 20)
    return False


def _read_number(text: str, *_: Any, **__: Any) -> Any:
    return sympy.Rational(text)


def main() -> None:
    # SymPy reads a string by running it as Python. Here it may only read a number, and reads it exactly.
    sympy_parser.parse_expr = _read_number
    with suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    sys.set_int_max_str_digits(0)
    replies, sys.stdout = sys.stdout, sys.stderr
    equal("1+1", "\\sqrt{4}", 0)  # the parser's slow first use is not on a comparison's clock
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        faulthandler.dump_traceback_later(_ORPHAN_SECONDS, exit=True)  # in case no parent is left to kill us
        try:
            same = equal(*json.loads(line))
        except Exception:  # what cannot be read is not right
            same = False
        faulthandler.cancel_dump_traceback_later()
        print(same, file=replies, flush=True)


if __name__ == "__main__":
    main()
