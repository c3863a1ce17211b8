#!/usr/bin/env python3
"""Turn one table under data/ into C: embed_table.py TABLE.tsv OUT.c

The result is one string and an array of offsets. It holds no pointer for each cell, so the
loader has nothing to relocate and a verb that does not read the table never pages it in.
"""

import re
import sys
from pathlib import Path


def read_rows(path: Path) -> list[list[str]]:
    """The headings and rows of a table; exits if it breaks the rules in data/README.md."""
    rows: list[list[str]] = []
    for number, line in enumerate(path.read_text(encoding="utf-8").split("\n"), 1):
        if not line.strip() or line.startswith("#"):
            continue
        cells = ["" if cell == "-" else cell for cell in re.split(r"\t+", line.rstrip("\t"))]
        if rows and len(cells) != len(rows[0]):
            sys.exit(f"{path}:{number}: {len(cells)} cells under {len(rows[0])} headings")
        if not rows and "source" not in cells:
            sys.exit(f"{path}:{number}: there is no 'source' heading")
        if rows and not cells[rows[0].index("source")]:
            sys.exit(f"{path}:{number}: this row names no source")
        rows.append(cells)
    if not rows:
        sys.exit(f"{path}: there are no headings")
    return rows


def read_date(path: Path) -> str:
    found = re.search(r"^# Dated: (\d{4}-\d\d-\d\d)$", path.read_text(encoding="utf-8"), re.M)
    if not found:
        sys.exit(f"{path}: there is no line '# Dated: YYYY-MM-DD'")
    return found[1]


def c_string(cell: bytes) -> str:
    plain = (chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in cell)
    return '"' + "".join(plain) + '\\0"'


def as_c(name: str, dated: str, rows: list[list[str]]) -> str:
    offsets: dict[bytes, int] = {}
    size = 0
    for cell in (cell.encode() for row in rows for cell in row):
        if cell not in offsets:
            offsets[cell] = size
            size += len(cell) + 1
    return "\n".join(
        [
            '#include "known/table.h"',
            "static const char text[] =",
            *(c_string(cell) for cell in offsets),
            ";",
            "static const uint32_t offsets[] = {",
            *("".join(f"{offsets[cell.encode()]}," for cell in row) for row in rows),
            "};",
            f"const struct known_table {name.replace('-', '_')}_table = "
            f'{{"{name}", "{dated}", {len(rows[0])}, {len(rows) - 1}, text, offsets}};',
            "",
        ]
    )


if __name__ == "__main__":
    table = Path(sys.argv[1])
    code = as_c(table.stem, read_date(table), read_rows(table))
    Path(sys.argv[2]).write_text(code, encoding="ascii")
