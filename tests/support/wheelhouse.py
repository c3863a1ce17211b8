"""A package index in a folder, so that jobs can install real packages with no network."""

import re
import sys
from collections import defaultdict
from pathlib import Path

from support.cache import CACHE, digest, locked
from support.image import PYTHON_VERSION
from support.runner import ROOT, Gpurig
from support.system import run

WHEELHOUSE = CACHE / "wheelhouse"


def stock(*requirements: str | Path) -> None:
    """Downloads these, once, with all they need. A Path is a requirement file, a str a package."""
    words = [f"--requirement={r}" if isinstance(r, Path) else r for r in requirements]
    contents = [r.read_text() if isinstance(r, Path) else r for r in requirements]
    # Jobs run under the guests' Python and under this machine's.
    versions = sorted({PYTHON_VERSION, "{}.{}".format(*sys.version_info)})
    stamp = WHEELHOUSE / "stocked" / digest(contents, versions)
    if stamp.exists():
        return
    with locked("wheelhouse"):
        if stamp.exists():
            return
        for version in versions:
            pip = [sys.executable, "-m", "pip", "download", "--only-binary=:all:"]
            where = [f"--python-version={version}", f"--dest={WHEELHOUSE}/wheels"]
            run(*pip, *where, *words, timeout=1800)
        _write_index()
        stamp.parent.mkdir(exist_ok=True)
        stamp.touch()
        run("chmod", "-R", "a+rX", WHEELHOUSE)


def stock_basics() -> None:
    """What gpurig itself installs."""
    stock("uv", "pip")


def stock_example(name: str) -> None:
    """What examples/NAME needs on a machine with no GPU."""
    requirements = ROOT / "examples" / name / "requirements.txt"
    # gpurig picks versions by a framework's usual name, and then installs its CPU build.
    cpu_builds = re.findall(r"^tensorflow(?![-\w])([^\s#]*)", requirements.read_text(), re.M)
    stock(requirements, *(f"tensorflow-cpu{versions}" for versions in cpu_builds))


def _write_index() -> None:
    links = defaultdict(list)
    for wheel in sorted((WHEELHOUSE / "wheels").glob("*.whl")):
        project = re.sub(r"[_.]+", "-", wheel.name.split("-")[0]).lower()
        links[project].append(f'<a href="../../wheels/{wheel.name}">{wheel.name}</a>\n')
    for project, anchors in links.items():
        draft = WHEELHOUSE / "simple" / project / "draft"
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text("<!DOCTYPE html>\n" + "".join(anchors))
        draft.replace(draft.with_name("index.html"))  # other tests may be reading it


class Wheelhouse:
    """Makes the folder the client's only index. It always holds uv, and every guest uses it too."""

    def __init__(self, client: Gpurig) -> None:
        stock_basics()
        for name in [name for name in client.env if name.startswith(("PIP_", "UV_"))]:
            del client.env[name]
        index = (WHEELHOUSE / "simple").as_uri()
        client.env.update(PIP_INDEX_URL=index, UV_DEFAULT_INDEX=index)

    add = staticmethod(stock)
    add_example = staticmethod(stock_example)
