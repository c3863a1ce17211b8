"""Small real shared libraries, built by gcc and nvcc once for each description."""

import hashlib
import json
import os
import re
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from support.runner import ROOT

CACHE = ROOT / "build-trees"

_KERNEL = "__global__ void fill(int *out) { *out = 1; }\n"
_OLDEST_FOR_NVCC = 75
_FATBIN_HEADER, _ENTRY_ARCHITECTURE = 16, 28
_KEYS = {"soname", "needs", "rpath", "runpath", "defines", "uses", "strings", "cuda", "execstack"}
_KEYS |= {"sections", "code"}


def _cached(description: object, make: Callable[[Path], object]) -> Path:
    """The file that `make` writes as "out" in the folder it is given."""
    key = json.dumps(description, sort_keys=True).encode() + Path(__file__).read_bytes()
    path = CACHE / hashlib.sha256(key).hexdigest()[:32]
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            make(Path(scratch))
            os.replace(Path(scratch, "out"), path)
    return path


def fatbin(target: str) -> Path:
    """Device code for "sm_86" or "compute_90". What nvcc has dropped is its oldest, relabelled."""
    kind, name = target.split("_")
    architecture = int(name.rstrip("af"))

    def make(folder: Path) -> None:
        if architecture < _OLDEST_FOR_NVCC:
            data = bytearray(fatbin(f"{kind}_{_OLDEST_FOR_NVCC}").read_bytes())
            struct.pack_into("<I", data, _FATBIN_HEADER + _ENTRY_ARCHITECTURE, architecture)
            (folder / "out").write_bytes(data)
            return
        (folder / "k.cu").write_text(_KERNEL)
        code = f"-gencode=arch=compute_{name},code={target}"
        subprocess.run(["nvcc", "-fatbin", code, "k.cu", "-o", "out"], cwd=folder, check=True)

    return _cached(target, make)


def _section(name: str, content: str) -> str:
    return f"__asm__({json.dumps(f'.pushsection {name}; .balign 8; {content}; .popsection')});"


def _source(spec: Mapping[str, Any]) -> str:
    defined = [symbol.split("@")[0] for symbol in spec.get("defines", [])]
    used = [symbol.split("@")[0] for symbols in spec.get("uses", {}).values() for symbol in symbols]
    lines = [f"void {name}(void) {{}}" for name in defined]
    lines += [f"void {name}(void); void (*use_{name})(void) = {name};" for name in used]
    lines += [
        f"const char text_{i}[] = {json.dumps(s)};" for i, s in enumerate(spec.get("strings", []))
    ]
    lines += [_section('.nv_fatbin,"a"', f'.incbin "{fatbin(t)}"') for t in spec.get("cuda", [])]
    for name, texts in spec.get("sections", {}).items():
        lines.append(_section(f'{name},"a"', "; ".join(f".asciz {json.dumps(t)}" for t in texts)))
    return "\n".join([*lines, spec.get("code", "")])


def _version_script(symbols: Iterable[str]) -> str:
    versions: dict[str, str] = {}
    for name, version in (symbol.split("@") for symbol in symbols if "@" in symbol):
        versions[version] = versions.get(version, "") + f"{name}; "
    return "".join(f"{version} {{ global: {names}}};\n" for version, names in versions.items())


def library(spec: Mapping[str, Any]) -> Path:
    """A shared library. tests/machines/README.md lists the keys of `spec`."""
    assert set(spec) <= _KEYS, f"unknown keys: {set(spec) - _KEYS}"

    def make(folder: Path) -> None:
        stack = "execstack" if spec.get("execstack") else "noexecstack"
        flags = ["--no-as-needed", "-z", stack, "-z", "noseparate-code"]
        if spec.get("soname"):
            flags += ["-soname", spec["soname"]]
        for key, tags in (("rpath", "--disable-new-dtags"), ("runpath", "--enable-new-dtags")):
            if key in spec:
                flags += [tags, "-rpath", spec[key]]
        if script := _version_script(spec.get("defines", [])):
            (folder / "versions").write_text(script)
            flags += ["--version-script", "versions"]
        needs = {name: [] for name in spec.get("needs", [])} | spec.get("uses", {})
        flags += [
            str(library({"soname": n, "defines": d} if d else {"soname": n}))
            for n, d in needs.items()
            if n
        ]
        (folder / "lib.c").write_text(_source(spec))
        command = ["gcc", "-shared", "-fPIC", "-nostdlib", "-fno-builtin", "-w", "lib.c"]
        command += [word for flag in flags for word in ("-Xlinker", flag)]
        subprocess.run([*command, "-o", "out"], cwd=folder, check=True)

    return _cached(spec, make)


def soname_of(file_name: str) -> str:
    """The usual soname of a file: libcudnn.so.9 for libcudnn.so.9.1.0."""
    return re.sub(r"(\.so\.\d+)\..*", r"\1", file_name)
