#!/usr/bin/env python3
"""Turn a text file into the C string NAME: embed_text.py NAME FILE OUT.c"""

import sys
from pathlib import Path

if __name__ == "__main__":
    name, source, out = sys.argv[1:]
    numbers = ",".join(map(str, Path(source).read_text(encoding="ascii").encode()))
    Path(out).write_text(f"const char {name}[] = {{{numbers},0}};\n", encoding="ascii")
