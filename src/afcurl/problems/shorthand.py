"""Arithmetic working in fewer tokens, with every step and unit kept.

"First, calculate the number of ducks: 200 hens * 2 = 400." becomes "Ducks: 200 hens*2=400."
"""

import re

_VERBATIM = re.compile(r'[`"“”]')  # Each word and space of code or of a quotation may count.
_ATOM = r"(\d+(?:\.\d+)?|[A-Za-z])"
_START = r"(?:(?m:^)|(?<=\. ))"  # of a sentence
_LATEX = (
    (r"\\text\{([^{}]*)\}", r"\1"),
    (rf"(?<!\d)(?<!\d )\\d?frac\{{{_ATOM}\}}\{{{_ATOM}\}}", r"(\1/\2)"),  # After a digit, it is a mixed number.
    (r"\\(?:times|cdot)\b", "*"),
    (r"\\div\b", "/"),
    (r"\\[()\[\]]|\\left\b|\\right\b|\\(?=[$%])", ""),
)
_LAYOUT = (
    (r"(?<![\w)])\*\*(?=\S)([^*\n]+)\*\*", r"\1"),  # After a digit, the stars are a power and not bold.
    (r"[ \t]+", " "),
    (r" ?\n\s*", "\n"),
    (r" (?=[.,:](?:\s|$))", ""),
    (r"(?m)^ ?(?:Step \d+:|\d+\.|-(?= [^\W\d_]{2})) ", ""),  # Before a digit, a dash is a minus and not a bullet.
)
_FILLER = (
    (rf"{_START}(?:First,|Next,|(?:Then|Now|Finally|So|Therefore|Thus),?) ", ""),  # "First day" stays.
    (rf"(?i){_START}(?:we need to |let's |we )?(?:calculate|find|determine)(?: out)? ", ""),
    (r"(?i)(?:(?<=\bthe )|(?<=\btotal ))(?:number|amount) of ", ""),
    (r"\b[Tt]he ", ""),
)
# A tokenizer spends a whole token on the space before a digit. Units keep theirs, as in "6 km / 2 km/h".
_SPACED_SIGN = re.compile(r"(?<=\S) ([-+*=]|(?<=[\d)] )/) (?=\S)")
_FIRST_LETTER = re.compile(rf"{_START}[a-z](?=[a-z]{{2,}}[ ,:'-])")


def in_shorthand(working: str) -> str:
    """Working without an equation, or without words, stays as it is."""
    if "=" not in working or _VERBATIM.search(working) or not any(map(str.isalpha, working)):
        return working
    for pattern, shorter in (*_LATEX, *_LAYOUT, *_FILLER):
        working = re.sub(pattern, shorter, working)
    working = _SPACED_SIGN.sub(r"\1", working.strip())
    return _FIRST_LETTER.sub(lambda letter: letter[0].upper(), working)
