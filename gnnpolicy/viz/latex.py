"""Tables as LaTeX, in which the user's names stay text."""

import re
import unicodedata
from collections.abc import Sequence

from gnnpolicy.viz.answer import Table

_SPECIAL = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}
_SIGNS = {
    "\N{MINUS SIGN}": "-",
    "≤": r"\leq",
    "≥": r"\geq",
    "≠": r"\neq",
    "≈": r"\approx",
    "∞": r"\infty",
    "→": r"\rightarrow",
    "ς": r"\varsigma",
    "ϵ": r"\epsilon",
    "ϕ": r"\phi",
}
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho "
    "sigma tau upsilon phi chi psi omega"
)
# LaTeX has no command for a Greek letter that looks like a Latin one. A dot marks the others.
_LATIN_CAPITALS = "AB..EZH.IK.MN.O.P.T..X.."
_LAST_LATIN_LETTER = "\u017f"
_PUNCTUATION = "\u2013\u2014\u2018\u2019\u201c\u201d\u2026"  # dashes, quotes and the ellipsis


def _greek_letters() -> dict[str, str]:
    commands = {}
    for name, latin in zip(_GREEK.split(), _LATIN_CAPITALS, strict=True):
        letter = unicodedata.lookup(f"GREEK SMALL LETTER {name.replace('lambda', 'lamda')}")
        commands[letter] = "o" if name == "omicron" else f"\\{name}"
        commands[letter.upper()] = f"\\{name.title()}" if latin == "." else rf"\mathrm{{{latin}}}"
    return commands


_MATH = {character: f"${command}$" for character, command in (_greek_letters() | _SIGNS).items()}
_LATEX = str.maketrans(_SPECIAL | _MATH)


def as_latex(table: Table, comments: Sequence[str]) -> str:
    """Return a `tabular` with the rules of booktabs, below comments."""

    def line(cells: Sequence[str], words: int = table.words) -> str:
        plain = [_escaped(cell) for cell in cells]
        names = [
            re.sub("-(?=-)", "-{}", cell) for cell in plain[:words]
        ]  # LaTeX joins -- to a dash
        numbers = [cell.replace("-", "$-$") for cell in plain[words:]]
        text = " & ".join(names + numbers)
        # After the last row's end, these two would be read as its options.
        return ("{}" if text.startswith(("[", "*")) else "") + text + r" \\"

    columns = "l" * table.words + "r" * (len(table.headers) - table.words)
    lines = ["% " + " ".join(comment.split()) for comment in comments]
    head = line(table.headers, len(table.headers))
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule"]
    return "\n".join([*lines, *map(line, table.rows), r"\bottomrule", r"\end{tabular}", ""])


def beyond_pdflatex(text: str) -> str:
    """Return the characters of a text that pdfLaTeX needs a further package for, each once."""
    return "".join(
        character
        for character in dict.fromkeys(_escaped(text))
        if character > _LAST_LATIN_LETTER and character not in _PUNCTUATION
    )


def _escaped(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split())).translate(_LATEX)
