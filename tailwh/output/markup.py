"""Tables as Markdown and as LaTeX. Whatever a cell holds stays text."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from tailwh.output.export import Rows, plain
from tailwh.output.short import ShortColumn
from tailwh.output.terminal import inert, notice

_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")

_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi"
_LATEX = {
    **{character: "\\" + character for character in "#$%&_{}"},
    **{
        letter: f"$\\{name}$" for letter, name in zip("αβγδεζηθικλμνξ", _GREEK.split(), strict=True)
    },
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # at the start of a row, these two would be options of the \\ before them
    "*": "{*}",
    "␣": r"\textvisiblespace{}",
    "–": "{--}",
    "−": "$-$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "→": r"$\to$",
    "π": r"$\pi$",
    "σ": r"$\sigma$",
    "τ": r"$\tau$",
    "Σ": r"$\Sigma$",
    "Δ": r"$\Delta$",
}
# What pdfLaTeX sets with no further package: these, and Latin letters under these accents.
_SET_AS_THEY_ARE = "ßæÆøØłŁœŒ‘’“”—…°±×²³½§£€"
_ACCENTED = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")
_ANY_CHARACTER = r"\providecommand{\unicodechar}[2]{\ifdefined\Umathchar#2\else\texttt{[U+#1]}\fi}"
_LONGEST_UNWRAPPED = 40


def _markdown_text(text: str) -> str:
    escaped = _MARKDOWN.sub(r"\\\g<0>", inert(text))
    return re.sub("^ +| +$", lambda match: "␣" * len(match[0]), escaped)


def _markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |\n"


def markdown(columns: list[str], rows: Rows) -> Iterator[str]:
    """Writes every column, at full precision."""
    yield _markdown_row(map(_markdown_text, columns)) + "|" + "---|" * len(columns) + "\n"
    for row in rows:
        yield _markdown_row(_markdown_text(plain(value)) for value in row)


def short_markdown(columns: list[ShortColumn]) -> Iterator[str]:
    yield _markdown_row(_markdown_text(column.title) for column in columns)
    yield "|" + "".join("---:|" if column.numeric else "---|" for column in columns) + "\n"
    cells = [c.cells if c.numeric else map(_markdown_text, c.cells) for c in columns]
    yield from map(_markdown_row, zip(*cells, strict=True))


def _latex_character(character: str) -> str:
    if character in _LATEX:
        return _LATEX[character]
    accented = character < "ƀ" and _ACCENTED.fullmatch(unicodedata.normalize("NFD", character))
    if character.isascii() or character in _SET_AS_THEY_ARE or accented:
        return character
    return rf"\unicodechar{{{ord(character):04X}}}{{{character}}}"


def _latex_text(text: str) -> str:
    # Two hyphens would join into a dash, and two commas into a quotation mark.
    pieces = re.split(r"(?<=-)(?=-)|(?<=,)(?=,)", text)
    return "{}".join("".join(map(_latex_character, piece)) for piece in pieces)


def _latex_number(text: str) -> str:
    if text == "–":
        return "--"
    text = re.sub(r"(?<=\d),(?=\d)", "{,}", text)
    text = re.sub(r"(?<=\d)e\+?(-?\d+)", r"\\times10^{\1}", text)
    for old, new in {
        "inf": r"\infty",
        "nan": r"\mathrm{NaN}",
        "–": r"\mbox{--}",
        " [": r"\ [",
    }.items():
        text = text.replace(old, new)
    return f"${text}$"


def _alignment(column: ShortColumn) -> str:
    if column.numeric:
        return "r"
    return "p{5cm}" if any(len(cell) > _LONGEST_UNWRAPPED for cell in column.cells) else "l"


def latex(columns: list[ShortColumn]) -> Iterator[str]:
    """Gives a tabular, for \\input within the paper's own table and caption."""
    titles = [_latex_text(column.title) for column in columns]
    cells = [map(_latex_number if c.numeric else _latex_text, c.cells) for c in columns]
    lines = [" & ".join(row) + " \\\\\n" for row in (titles, *zip(*cells, strict=True))]
    yield "% Needs \\usepackage{booktabs}.\n"
    if any(r"\unicodechar{" in line for line in lines):
        notice(
            "pdfLaTeX shows some of these characters as [U+…]. XeLaTeX or LuaLaTeX can set them."
        )
        yield _ANY_CHARACTER + "%\n"
    yield f"\\begin{{tabular}}{{{''.join(map(_alignment, columns))}}}\n"
    yield from ("\\toprule\n", lines[0], "\\midrule\n", *lines[1:], "\\bottomrule\n")
    yield "\\end{tabular}\n"
