"""Parsing of numeric text tables: CSV, TSV, space-delimited, and Python or MATLAB literals.

`np.loadtxt` and `np.genfromtxt` require the delimiter and the header length as arguments, and treat
a spreadsheet's #DIV/0! as a comment, so rows are split here.
"""

import csv
import re
from collections.abc import Iterator

import numpy as np

COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # excludes spreadsheet errors such as #DIV/0!
# A data cell, valid or not: 6px, (1), a fraction, or a missing-value marker.
DATA_CELL = re.compile(r"\W*[\d¼-¾⅐-⅞].*|-|#.*|N/?A|None|null", re.IGNORECASE)
# Unicode minus signs, dashes and spaces. NFKC normalisation does not map U+2212 to "-".
TO_ASCII = str.maketrans(
    dict.fromkeys("\u2212\u2010\u2011\u2012\u2013\u2014\uff0d", "-")
    | dict.fromkeys("\u00a0\u2009\u202f\u3000", " ")
)


def parse_table(text: str) -> np.ndarray:
    """Return the 2-D float array in `text`, without headers, comments, empty rows and columns."""
    text = text.translate(TO_ASCII).replace(" %", "%")
    rows = [(number, cells) for number, row in _split_rows(text) if any(cells := _split_cells(row))]
    if not rows:
        raise ValueError("no rows of numbers")
    column_count = sum(map(bool, rows[-1][1]))
    while len(rows) > 1 and _is_header(rows[0][1], column_count):
        del rows[0]
    columns = sorted({index for _, cells in rows for index, cell in enumerate(cells) if cell})
    for number, cells in rows:
        if len(cells) <= columns[-1]:
            raise ValueError(f"line {number} has {len(cells)} cells, not {columns[-1] + 1}")
        if invalid := [cells[index] for index in columns if not _is_number(cells[index])]:
            raise ValueError(f"line {number}: {invalid[0]!r} is not a number")
    table = np.array([[cells[index] for index in columns] for _, cells in rows])
    values = np.vectorize(_parse_number)(table)

    is_percentage = np.strings.endswith(table, "%")  # a common unit cancels in normalisation
    if is_percentage.any() and values[~is_percentage].any():
        raise ValueError(f"{table[is_percentage].item(0)!r} is a percentage, unlike other cells")
    for name, labels in (("row", values[0]), ("column", values[:, 0])):
        if len(labels) > 2 and labels[0] in (0, 1) and (np.diff(labels) == 1).all():
            raise ValueError(f"the first {name} looks like an index; delete it, or use .npy")
    if re.fullmatch(r"(\s*0,\d+%?)+\s*", text) and column_count == 2:
        raise ValueError("the commas may be decimal separators or delimiters; use decimal points")
    return values


def _split_rows(text: str) -> Iterator[tuple[int, str]]:
    """Yield (line number, row). In a Python or MATLAB literal, a line may contain several rows."""
    is_literal = re.match(r"\s*(\w+\s*=\s*)?\[", text)
    for number, line in enumerate(text.splitlines(), start=1):
        rows = [COMMENT.sub("", line)]
        if is_literal:
            rows = re.split(r";|\]\s*,?", rows[0].split("=")[-1].replace("[", " "))
        yield from ((number, row) for row in rows)


def _split_cells(row: str) -> list[str]:
    """A comma is the delimiter unless a semicolon, tab or space is; then it is a decimal comma."""
    if ";" in row or "\t" in row:
        cells = row.replace("\t", ";").split(";")
    elif '"' in row or ("," in row and not re.search(r"[\d%] +[\d.+-]", row)):
        cells = next(csv.reader([row], skipinitialspace=True), [])
    else:
        cells = row.split()
    return [cell.strip(' "') for cell in cells]


def _is_header(cells: list[str], column_count: int) -> bool:
    """A header has few numbers. A data row with one invalid cell must not be skipped as one."""
    cells = [cell for cell in cells if cell]
    data_count = sum(bool(DATA_CELL.fullmatch(cell)) for cell in cells)
    if len(cells) == column_count and data_count > column_count / 2:
        return False
    tokens = " ".join(cells).replace("/", " ").split()
    return sum(map(_is_number, tokens)) < min(len(tokens), max(1, column_count - 1))


def _parse_number(cell: str) -> float:
    return float(cell.removesuffix("%").replace(",", "."))


def _is_number(cell: str) -> bool:
    try:
        _parse_number(cell)
    except ValueError:
        return False
    return "_" not in cell  # float() accepts 1_000, and so a label such as 2024_05
