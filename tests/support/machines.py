"""Writes out the machines described in tests/machines/, for `gpurig doctor --root`."""

import base64
import fnmatch
import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from support import elf
from support.runner import ROOT

FOLDER = ROOT / "tests/machines"
LDCONFIG = shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin") or "ldconfig"

Layer = Mapping[str, Any]


def _load(folder: Path) -> dict[str, Layer]:
    entries: dict[str, Layer] = {}
    for path in sorted(folder.glob("*.yaml")):
        # Every scalar stays text, so that version 2.10 is not 2.1.
        for name, entry in yaml.load(path.read_text(), yaml.CBaseLoader).items():
            assert name not in entries, f"{path} describes {name} again"
            entries[name] = entry
    return entries


@functools.cache
def parts() -> dict[str, Layer]:
    return _load(FOLDER / "parts")


@functools.cache
def cases() -> dict[str, Layer]:
    return _load(FOLDER)


def _fill(value: Any, names: Mapping[str, Any]) -> Any:
    """Replaces each <name>. Where that is the whole text, it may stand for a list or a mapping."""
    if isinstance(value, dict):
        return {_fill(key, names): _fill(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_fill(item, names) for item in value]
    if value[:1] + value[-1:] == "<>" and value[1:-1] in names:
        return _fill(names[value[1:-1]], names)
    return re.sub(r"<(\w+)>", lambda m: _fill(m[0], names) if m[1] in names else m[0], value)


def _flatten(layer: Layer, own: Layer) -> Iterator[tuple[Layer, Layer]]:
    """Yields each part that a layer is made from, then the layer, with the names given to each."""
    for item in layer.get("from", []):
        name, given = (item, {}) if isinstance(item, str) else next(iter(item.items()))
        yield from _flatten(parts()[name], {**own, **_fill(given, own)})
    yield layer, own


@dataclass
class Machine:
    files: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    args: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, *layers: Layer) -> "Machine":
        flat = [pair for layer in layers for pair in _flatten(layer, {})]
        shared: dict[str, Any] = {}
        for key in ("defaults", "with"):
            for layer, _ in flat:
                shared |= layer.get(key, {})
        machine = cls()
        for layer, own in flat:
            keys = ("remove", "files", "append", "wheels", "env", "args")
            machine._apply(_fill({k: layer[k] for k in keys if k in layer}, shared | dict(own)))
        return machine

    def _apply(self, layer: Layer) -> None:
        for pattern in layer.get("remove", []):
            doomed = fnmatch.filter(self.files, pattern) + fnmatch.filter(
                self.files, pattern + "/*"
            )
            assert doomed, f"nothing to remove matches {pattern}"
            self.files = {path: item for path, item in self.files.items() if path not in doomed}
        self.files |= layer.get("files", {})
        for path, text in layer.get("append", {}).items():
            self.files[path] = self.files.get(path, "") + text
        for wheel in layer.get("wheels", []):
            self._install(wheel)
        self.env = {k: v for k, v in (self.env | layer.get("env", {})).items() if v != "unset"}
        self.args += layer.get("args", [])

    def _install(self, wheel: Layer) -> None:
        info = f"{wheel['name'].replace('-', '_')}-{wheel['version']}.dist-info"
        metadata = ["Metadata-Version: 2.1", f"Name: {wheel['name']}"]
        metadata += [f"Version: {wheel['version']}"]
        metadata += [f"Requires-Dist: {need}" for need in wheel.get("requires", [])]
        files = {**wheel.get("files", {}), f"{info}/METADATA": "\n".join(metadata) + "\n"}
        record = ""
        for path, item in files.items():
            data = _content(path, item)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record += f"{path},sha256={digest},{len(data)}\n"
        files[f"{info}/RECORD"] = record + f"{info}/RECORD,,\n"
        self.files |= {os.path.normpath(f"{wheel['into']}/{p}"): item for p, item in files.items()}

    def write(self, root: Path) -> None:
        root.mkdir(parents=True, exist_ok=True)
        for path, item in self.files.items():
            _write(root / path.lstrip("/"), item)
        if "/etc/ld.so.conf" in self.files and "/etc/ld.so.cache" not in self.files:
            subprocess.run([LDCONFIG, "-X", "-r", root], check=True, capture_output=True)


def _content(path: str, item: Any) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if "elf" in item:
        name = PurePosixPath(path).name
        usual = {"soname": elf.soname_of(name)} if name.startswith("lib") and ".so" in name else {}
        return elf.library(usual | item["elf"]).read_bytes()
    return bytes.fromhex(item["hex"]) if "hex" in item else str(item.get("text", "")).encode()


def _write(path: Path, item: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    keys = {} if isinstance(item, str) else item
    if "link" in keys:
        path.symlink_to(keys["link"])
        return
    if keys.get("kind") == "folder":
        path.mkdir(exist_ok=True)
    elif keys.get("kind") == "fifo":
        os.mkfifo(path)
    else:
        path.write_bytes(_content(str(path), item))
        path.chmod(0o755 if "elf" in keys or path.parent.name.endswith("bin") else 0o644)
    if "mode" in keys:
        path.chmod(int(keys["mode"], 8))
    for name in keys.get("links", []):
        (path.parent / name).symlink_to(path.name)


def broken(name: str) -> Machine:
    """A case with its fault; or a healthy machine as it is."""
    return Machine.of(cases()[name], cases()[name].get("fault", {}))


def repaired(name: str) -> Machine:
    """A case after its repair, or where it names none, without its fault."""
    case = cases()[name]
    return Machine.of(case, *([case["fault"], case["repair"]] if "repair" in case else []))


if __name__ == "__main__":
    # CASE FOLDER [repaired]: writes the case, and prints its environment.
    chosen = (repaired if sys.argv[3:] == ["repaired"] else broken)(sys.argv[1])
    chosen.write(Path(sys.argv[2]))
    print(*(f"{name}={value}" for name, value in chosen.env.items()), sep="\n")
