"""One spelling for what LaTeX, Unicode, plain text and NumPy write in many."""

import re
import unicodedata

from afcurl.grading.boxes import brace_pairs
from afcurl.grading.maths.scales import SCALES

_FONT = re.compile(r"\\(?:text(?:bf|it|rm|sf|tt|normal)?|math(?:rm|bf|it|sf|tt)|mbox|boldsymbol|boxed|fbox|bm)\s*\{")
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
_SYMBOLS = str.maketrans(
    dict.fromkeys("−–—‐‑‒﹣", "-")
    | dict.fromkeys("×✕∗·⋅∙", "\\cdot ")
    | dict.fromkeys("÷⁄∕", "/")
    | dict.fromkeys("\u200b\u200c\u200d\u2060\ufeff", "")
    | {"≤": "\\le ", "⩽": "\\le ", "≥": "\\ge ", "⩾": "\\ge ", "≠": "\\ne ", "≈": "\\approx ", "±": "\\pm "}
    | {"∓": "\\mp ", "∞": "\\infty ", "∪": "\\cup ", "∈": "\\in ", "∅": "\\emptyset ", "ℝ": "\\mathbb{R}"}
    | {"π": "\\pi ", "α": "\\alpha ", "β": "\\beta ", "γ": "\\gamma ", "θ": "\\theta ", "λ": "\\lambda "}
    | {"ω": "\\omega ", "φ": "\\phi ", "σ": "\\sigma ", "⟨": "(", "⟩": ")", "º": "°", "℃": "°C", "℉": "°F"}
    | {"√": " sqrt", "∛": " cbrt"}
)
# Upright, these are units. In italics they are variables.
_UPRIGHT = re.compile(r"(?<=[^_{=])\\(?:text|mathrm|mbox) ?\{[ ~]*([msghLNJWVK])\}(?=[ .$]*(?:$|[/^]|\\cdot|\\,))")
_UNIT_NAMES = {"m": "meter", "s": "second", "g": "gram", "h": "hour", "L": "liter", "K": "kelvin"}
_UNIT_NAMES |= {"N": "newton", "J": "joule", "W": "watt", "V": "volt"}
_CURRENCIES = {"\\$": "dollar", "\\textdollar": "dollar", "£": "gbp", "\\pounds": "gbp", "\\textsterling": "gbp"}
_CURRENCIES |= {"€": "euro", "\\euro": "euro", "¥": "yen", "₹": "rupee", "Rs.": "rupee", "Rs": "rupee"}
_CURRENCIES |= {"₩": "won", "₽": "rouble", "USD": "dollar", "EUR": "euro", "GBP": "gbp"}
_SIGN = "|".join(map(re.escape, _CURRENCIES))
_AMOUNT = rf"-?[\d.](?:[\d.]|,(?=\d))*+(?: ?(?i:{'|'.join(SCALES)})s?\b)?"
# Where a price ends an answer, its sign becomes a unit. Inside a sum it is dropped.
_PRICE = rf"(?<![a-zA-Z])({_SIGN}) ?({_AMOUNT})(?= *(?:$|[,;$]|/? ?[a-z]))|(?<=\d) ?({_SIGN})(?= *(?:$|[,;$]))"
_FUNCTIONS = "arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|cot|sec|csc|exp|ln|log"
_ARGUMENT = r"\s*(\{[^{}]*\}|\\[a-zA-Z]+|[^\s{}\\])"

_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        # Spacing, sizing and delimiters. A matrix's \\ is set apart first, so that it is not read as "\ ".
        (r"\\\\(?![a-zA-Z]{2})", " \x00 "),
        (r"(?<=\d)(?:\{,\}|,\\!)\s*(?=\d)", ","),
        (r"\\(?:left|right)\.|\\(?:left|right|[bB]igg?[lr]?|displaystyle|textstyle)(?![a-zA-Z])|\\!", ""),
        (r"\\(?:q?quad(?![a-zA-Z])|[ ,;:])|~", " "),
        (r"\s+", " "),
        (_PRICE, lambda m: f"{m[2] or ''} {_CURRENCIES[m[1] or m[3]]}"),
        (r"\\?\$|\\[()\[\]]|\\(?:pounds|euro|textdollar|textsterling)(?![a-zA-Z])|[£€¥₹₩₽]", ""),
        (r"\*\*(.+)\*\*\.?$(?<![\d)]\*\*)|^\*\*(.+)\*\*\.?$", lambda m: m[1] or m[2]),
        (r"\x00", r"\\\\"),
        (r"\\?%", "%"),
        (r"\^\s*\\circ|\^\s*\{\s*\\circ\s*\}|\\(?:text)?degree(?![a-zA-Z])", "°"),
        # Synonyms.
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\[dt]binom", r"\\binom"),
        (r"\\times(?![a-zA-Z])", r"\\cdot "),
        (r"\\div(?![a-zA-Z])", "/"),
        (r"\\([lg])eq(?:slant)?(?![a-zA-Z])", r"\\\1e "),
        (r"<=", r"\\le "),
        (r">=", r"\\ge "),
        (r"\\lt(?![a-zA-Z])", "<"),
        (r"\\gt(?![a-zA-Z])", ">"),
        (r"\\neq(?![a-zA-Z])", r"\\ne "),
        (r"\\langle(?![a-zA-Z])", "("),
        (r"\\rangle(?![a-zA-Z])", ")"),
        (r"\\varnothing|\\\{\s*\\\}", r"\\emptyset "),
        (r"\\operatorname\{(\w+)\}", r"\\\1 "),
        (r"\{bmatrix\}", "{pmatrix}"),
        (r"(?<![\\\w])(?:inf|(?i:infinity))\b", r"\\infty "),
        (r"(?<![\w)}\s])\s*\+\s*\\infty", r"\\infty"),
        # Python and plain text.
        (r"\b(?:np|numpy|math)\.log\(", "ln("),
        (r"\b(?:np|numpy|math)\.log(10|2)\(", r"\\log_{\1}("),
        (r"\b(?:np|numpy|math)\.a(?=(?:sin|cos|tan)\()", "arc"),
        (r"\b(?:np|numpy|math)\.", ""),
        (r"(?<=\d)\.(?=\s*[-+*/),]|[eE][-+]?\d)", ""),
        (r"\*\*", "^"),
        (r"(?<![\^{])\*", r"\\cdot "),
        (rf"(?<![\\a-zA-Z])(pi|{_FUNCTIONS})(?![a-zA-Z])", r"\\\1 "),
        (r"(?<![\\a-zA-Z])(sqrt|cbrt)\s*(\d+(?:\.\d+)?|\\[a-zA-Z]+|[a-zA-Z])", r"\1{\2}"),
        (r"(?<![\\a-zA-Z])sqrt", r"\\sqrt"),
        (r"(?<![\\a-zA-Z])cbrt", r"\\sqrt[3]"),
        (r"\^\s*(-?\d+(?:\.\d+)?)", r"^{\1}"),
        (r"_\s*(\d+|[a-zA-Z])", r"_{\1}"),
        # Arguments without braces, as in \frac12 and \sqrt3.
        (r"\\sqrt\s*(\d|[a-zA-Z])", r"\\sqrt{\1}"),
        (r"\\frac\s*(\d|[a-zA-Z]|\\pi)", r"\\frac{\1}"),
        (r"\\frac\s*(\{[^{}]*\})" + _ARGUMENT, lambda m: "\\frac" + m[1] + (m[2] if m[2][0] == "{" else f"{{{m[2]}}}")),
        (r"\s+", " "),
        (r"^ ?(?i:(?:the )?(?:final )?answer)(?: is\b:?| ?:)", ""),
        (r"(?<=\d) ?(?:\^\{ ?(?:st|nd|rd|th)\}|(?:st|nd|rd|th)\b)", ""),
        (r"(?<!\.)\. ?$|^ | $", ""),
    ]
]


def without_fonts(text: str) -> str:
    """`\\text{cm}` as ` cm `: a font, or a box inside an answer, changes no meaning."""
    pairs, characters = brace_pairs(text), list(text)
    for font in _FONT.finditer(text):
        if (closing := pairs.get(font.end() - 1)) is not None:
            characters[font.start() : font.end()] = [" "] + [""] * (len(font[0]) - 1)
            characters[closing] = ""
    return "".join(characters).strip()


def normalise(text: str) -> str:
    if "\\begin" not in text:  # a backslash that was escaped once too often. In a matrix it ends a row.
        text = re.sub(r"\\\\(?=[a-zA-Z]{2}|[%$])", r"\\", text)
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺]+", lambda power: f"^{{{power[0].translate(_SUPERSCRIPTS)}}}", text)
    if not re.search(r"\$(?! ?-?\.?\d)", text):  # none of them closes a formula
        text = re.sub(r"(?<!\\)\$", r"\\$", text)
    text = re.sub("[₀-₉]+", lambda index: f"_{{{index[0]}}}", text)
    text = re.sub("[¼-¾⅐-⅞]", lambda part: "\\frac{{{}}}{{{}}}".format(*_nfkc(part[0]).split("⁄")), text)
    text = re.sub(r"(?<=\d)\\text\{K\}", "K", text)  # as likely thousands as kelvins
    text = _UPRIGHT.sub(lambda unit: " " + _UNIT_NAMES[unit[1]], text)
    text = without_fonts(_nfkc(text.translate(_SYMBOLS)))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)  # type: ignore[call-overload]
    for opening in ("\\sqrt", "\\sqrt[3]", "^"):
        text = _brace_argument(text, opening)
    pairs, start, end = brace_pairs(text), 0, len(text)
    while pairs.get(start) == end - 1:
        start, end = start + 1 + (text[start + 1] == " "), end - 1 - (text[end - 2] == " ")
    return text[start:end]


def squeezed(text: str) -> str:
    """Without spaces, but for those that part two digits."""
    return re.sub(r"(?<!\d) | (?!\d)", "", text)


def _nfkc(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _brace_argument(text: str, opening: str) -> str:
    """sqrt(x + 1) as sqrt{x + 1}."""
    characters, opened = list(text), []
    for place, character in enumerate(text):
        if character == "(":
            opened.append(place)
        elif character == ")" and opened:
            start = opened.pop()
            if text.endswith((opening, opening + " "), 0, start):
                characters[start], characters[place] = "{", "}"
    return "".join(characters)
