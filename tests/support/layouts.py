"""Random machines of tiny libraries, for comparing the loader model with the real ld.so."""

import functools
import os
import platform
import random
import struct
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from support.machines import LDCONFIG

MACHINE = {"x86_64": (62, 6), "aarch64": (183, 1025)}[platform.machine()]  # and its GLOB_DAT
TRIPLET = f"{platform.machine()}-linux-gnu"

# Opens a library, and prints what is then loaded, or why not.
HOST = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
static int show(struct dl_phdr_info *info, size_t size, void *data)
{ return puts(info->dlpi_name) < 0; }
int main(int argc, char **argv)
{
    if (!dlopen(argv[1], RTLD_NOW))
        return puts(dlerror()), 1;
    return dl_iterate_phdr(show, 0);
}
"""

# No library lies in "/" itself: after one miss there, ld.so takes that folder for absent.
CWD = "/w"
NAMES = [f"lib{letter}.so.1" for letter in "abcde"]
DIRS = ["/p", "/q", "/r", "/p/sub", f"/q/lib/{TRIPLET}", "/c", "/d", "/usr/lib", CWD]
DIRS += [f"/r/{platform.machine()}", "/r/haswell", "/p/glibc-hwcaps/x86-64-v2"]
DIRS += ["/c/glibc-hwcaps/x86-64-v2"]
PARTS = ["/p", "/q", "/r/", "/p/sub", "$ORIGIN", "${ORIGIN}/sub", "$ORIGIN/../q", "/q/$LIB"]
PARTS += ["/r/$PLATFORM", "/absent", "/link", "/link/../q", "$ORIGINAL", "../q", ""]


@dataclass
class Library:
    """Written byte by byte, because a compiler would take minutes over this many."""

    soname: str | None
    version: str
    defines: list[str]
    needs: list[str] = field(default_factory=list)
    uses: list[tuple[str, str, str | None]] = field(default_factory=list)  # symbol, file, version
    paths: dict[int, str] = field(default_factory=dict)  # by DT_RPATH and DT_RUNPATH
    no_default_dirs: bool = False

    def encode(self) -> bytes:
        strings = bytearray(b"\0")

        def text(value: str) -> int:
            strings.extend(value.encode() + b"\0")
            return len(strings) - len(value) - 1

        symbols, versions, required = [bytes(24)], [0], []
        for name, file, version in self.uses:
            symbols.append(struct.pack("<IBBHQQ", text(name), 0x11, 0, 0, 0, 0))
            versions.append(3 + len(required) if version else 1)
            if version:
                head = struct.pack("<HHII", 1, 1, text(file), 16)
                aux = struct.pack("<IHHII", _hash(version), 0, versions[-1], text(version), 0)
                required.append((head, aux))
        for name in self.defines:
            symbols.append(struct.pack("<IBBHQQ", text(name), 0x11, 0, 1, 8, 8))
            versions.append(2)
        count = len(symbols)
        defined = [(1, 1, "base", 28), (0, 2, self.version, 0)]
        tables = {
            4: struct.pack(f"<{3 + count}I", 1, count, count - 1, 0, *range(count - 1)),
            6: b"".join(symbols),
            7: b"".join(
                struct.pack("<QQq", 232, (i + 1) << 32 | MACHINE[1], 0)
                for i in range(len(self.uses))
            ),
            0x6FFFFFF0: struct.pack(f"<{count}H", *versions),
            0x6FFFFFFC: b"".join(
                struct.pack("<HHHHIIIII", 1, flags, index, 1, _hash(name), 20, step, text(name), 0)
                for flags, index, name, step in defined
            ),
            0x6FFFFFFE: b"".join(
                head + struct.pack("<I", 32 if i + 1 < len(required) else 0) + aux
                for i, (head, aux) in enumerate(required)
            ),
        }
        dynamic = [(1, text(name)) for name in self.needs]
        dynamic += [(tag, text(path)) for tag, path in self.paths.items()]
        dynamic += [(14, text(self.soname))] if self.soname else []
        dynamic += [(8, len(tables[7])), (9, 24)] if self.uses else []
        dynamic += [(0x6FFFFFFB, 0x800)] if self.no_default_dirs else []
        dynamic += [(10, len(strings)), (11, 24)]
        body = bytearray(240)  # the headers, and one word for relocations to write to
        for tag, table in (tables | {5: bytes(strings)}).items():
            dynamic += [(tag, len(body))] if table else []
            body += table + bytes(-len(table) % 8)
        at = len(body)
        body += b"".join(struct.pack("<QQ", *entry) for entry in [*dynamic, (0, 0)])
        size = len(body)
        header = (3, MACHINE[0], 1, 0, 64, 0, 0, 64, 56, 3, 64, 0, 0)
        struct.pack_into("<16sHHIQQQIHHHHHH", body, 0, b"\x7fELF\2\1\1", *header)
        struct.pack_into("<IIQQQQQQ", body, 64, 1, 6, 0, 0, 0, size, size, 0x10000)
        struct.pack_into("<IIQQQQQQ", body, 120, 2, 6, at, at, at, size - at, size - at, 8)
        struct.pack_into("<IIQQQQQQ", body, 176, 0x6474E551, 6, 0, 0, 0, 0, 0, 16)
        return bytes(body)


def _hash(name: str) -> int:
    return functools.reduce(lambda value, byte: (value << 4) + byte, name.encode(), 0)


def _search_path(rng: random.Random) -> str:
    return ":".join(rng.sample(PARTS, rng.randint(2, 5)))


def _random_file(rng: random.Random, name: str) -> bytes:
    library = Library(
        soname=rng.choices([name, None, rng.choice(NAMES)], [20, 1, 1])[0],
        version=rng.choices(["V1", "V2"], [12, 1])[0],
        defines=[f"in_{name}"] * (rng.random() < 0.9),
        needs=rng.sample([other for other in NAMES if other != name], rng.randint(0, 3)),
        paths={tag: _search_path(rng) for tag in (15, 29) if rng.random() < 0.4},
        no_default_dirs=rng.random() < 0.05,
    )
    library.uses = [(f"in_{need}", need, rng.choice(["V1", None])) for need in library.needs]
    data = library.encode()
    other_class, other_machine = data[:4] + b"\1" + data[5:], data[:18] + b"\x15\0" + data[20:]
    return rng.choices([data, other_class, other_machine, b"", b"text" * 99], [80, 5, 3, 1, 1])[0]


def build_hosts(folder: Path) -> list[Path]:
    """The program that opens a library: plain, with an RPATH, and with a RUNPATH."""
    (folder / "host.c").write_text(HOST)
    path = "-rpath,$ORIGIN/../r:/p/sub"
    flags = ["-O1", f"--disable-new-dtags,{path}", f"--enable-new-dtags,{path}"]
    for i, flag in enumerate(flags):
        command = ["gcc", "host.c", f"-Wl,{flag}", "-ldl", "-o", f"host{i}"]
        subprocess.run(command, cwd=folder, check=True)
    return [folder / f"host{i}" for i in range(len(flags))]


def write(seed: int, root: Path, system: dict[str, Path]) -> tuple[dict[str, str], str]:
    """Makes a machine around the files of `system`. Returns its environment and what to open."""
    rng = random.Random(seed)
    files = [(f"{d}/{name}", name) for d in DIRS for name in NAMES if rng.random() < 0.4]
    for folder in [*DIRS, "/etc/ld.so.conf.d", *map(os.path.dirname, system)]:
        (root / folder.lstrip("/")).mkdir(parents=True, exist_ok=True)
    for path, source in system.items():
        (root / path.lstrip("/")).hardlink_to(source)
    (root / "link").symlink_to("/p/sub")
    for path, name in files:
        (root / path.lstrip("/")).write_bytes(_random_file(rng, name))

    (root / "etc/ld.so.conf").write_text("include /etc/ld.so.conf.d/*.conf\n")
    (root / "etc/ld.so.conf.d/a.conf").write_text("\n".join(rng.sample(["/c", "/d", "/q"], 2)))
    style = rng.choice(["new", "compat", "old"])
    subprocess.run([LDCONFIG, "-X", "-c", style, "-r", root], check=True, capture_output=True)
    for path, _ in rng.sample(files, 2):  # so that the cache is out of date
        (root / path.lstrip("/")).unlink()

    # With no /proc, ld.so learns from this variable where the program is.
    env = {"LD_ORIGIN_PATH": "/bin"}
    if rng.random() < 0.6:
        env["LD_LIBRARY_PATH"] = _search_path(rng).replace(":", rng.choice(":;"))
    if rng.random() < 0.15:
        (root / "pre.so").write_bytes(Library(rng.choice(NAMES), "V1", ["in_liba.so.1"]).encode())
        env["LD_PRELOAD"] = "/absent.so /pre.so"
    return env, rng.choice([rng.choice(NAMES), rng.choice(files)[0]])
