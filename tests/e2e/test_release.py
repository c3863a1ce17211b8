"""The release executable needs nothing from the machine that it is copied to."""

import shutil

from support.runner import RELEASE_BIN
from support.system import run


def test_it_runs_in_an_empty_root(tmp_path):
    shutil.copy(RELEASE_BIN, tmp_path / "gpurig")
    assert run("chroot", tmp_path, "/gpurig", "--version").stdout.startswith("gpurig ")
