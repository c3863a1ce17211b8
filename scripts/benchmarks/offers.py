"""Answers that need no network, and what the tool itself weighs beside SkyPilot and dstack.

The peers are installed from PyPI with their AWS parts. Nothing can be reached while it is measured.
"""

import subprocess
from pathlib import Path

from benchmarks.frame import GPURIG, ROOT, Row, peak_memory_mb, scratch, time_command

PEERS = {"sky": "skypilot[aws]==0.14.1", "dstack": "dstack[aws,server]==0.22.5"}
OFFLINE = ["unshare", "--map-root-user", "--net"]
QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "SKYPILOT_DISABLE_USAGE_COLLECTION": "1",
}
ANSWERS = [
    "offers",
    "offers --gpu T4 --spot --all-regions --json",
    "run --dry-run --on aws --gpu T4 -- true",
]


def install(requirement: str) -> Path:
    script = '. scripts/lib/common.sh && venv "$1"'
    said = subprocess.check_output(["bash", "-c", script, "bash", requirement], cwd=ROOT, text=True)
    return Path(said.strip())


def size_mb(folder: Path) -> float:
    """Of the packages alone: Python itself is not counted."""
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return sum(path.stat().st_size for path in files) / 1e6


def weights(program: Path, installed_mb: float, env: dict[str, str]) -> list[float]:
    command: list[str | Path] = [*OFFLINE, program, "--help"]
    return [
        time_command(command, env=env).wall_s * 1000,
        peak_memory_mb(command, env),
        installed_mb,
    ]


def run() -> list[Row]:
    with scratch() as home:
        env = QUIET | {"HOME": str(home), "PATH": "/usr/bin:/bin"}
        rows = []
        project = home / "project"
        project.mkdir()
        for words in ANSWERS:
            command: list[str | Path] = [*OFFLINE, GPURIG, *words.split()]
            timing = time_command(command, runs=21, cwd=project, env=env)
            rows.append(Row(words, timing.wall_s * 1000, "ms", limit=20))

        ours = weights(GPURIG, GPURIG.stat().st_size / 1e6, env)
        measures = [("start-up (--help)", "ms"), ("peak memory", "MB"), ("installed size", "MB")]
        for program, requirement in PEERS.items():
            folder = install(requirement)
            theirs = weights(folder / "bin" / program, size_mb(folder), env)
            rows += [
                Row(name, our, unit, peer=requirement, peer_value=their, min_ratio=1)
                for (name, unit), our, their in zip(measures, ours, theirs, strict=True)
            ]
    return rows
