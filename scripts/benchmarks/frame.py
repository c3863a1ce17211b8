"""What every benchmark shares: its rows, and how a command is timed."""

import os
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
GPURIG = Path(os.environ.get("GPURIG_BENCH_BIN", ROOT / "build/gpurig")).resolve()


@dataclass(frozen=True)
class Row:
    """One figure of gpurig's, beside a peer's from the same run if there is one.

    The ratio says how many times better gpurig is, whichever way better lies. A row misses if
    its ratio is under `min_ratio`, or its own figure is worse than `limit`.
    """

    name: str
    value: float
    unit: str
    peer: str | None = None
    peer_value: float | None = None
    min_ratio: float | None = None
    limit: float | None = None
    higher_is_better: bool = False

    @property
    def ratio(self) -> float | None:
        if self.peer_value is None:
            return None
        more, less = self.peer_value, self.value
        if self.higher_is_better:
            more, less = less, more
        return more / less if less else float("inf")

    @property
    def met(self) -> bool:
        if self.min_ratio is not None and (self.ratio is None or self.ratio < self.min_ratio):
            return False
        if self.limit is None:
            return True
        return self.value >= self.limit if self.higher_is_better else self.value <= self.limit


@dataclass(frozen=True)
class Timing:
    wall_s: float
    cpu_s: float  # user and system, with the children that it waited for


def time_command(
    argv: Sequence[str | Path],
    *,
    runs: int = 5,
    warm_up: int = 1,
    statuses: Sequence[int] = (0,),
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    before: Callable[[], object] | None = None,
) -> Timing:
    """The medians of `runs` runs. `before` is called ahead of each, outside the timing."""
    timings = []
    for _ in range(warm_up + runs):
        if before:
            before()
        timings.append(_time_once([str(word) for word in argv], statuses, cwd, env))
    return Timing(
        statistics.median(timing.wall_s for timing in timings[warm_up:]),
        statistics.median(timing.cpu_s for timing in timings[warm_up:]),
    )


def _time_once(
    argv: list[str], statuses: Sequence[int], cwd: Path | None, env: Mapping[str, str] | None
) -> Timing:
    # Output goes to a file: some programs, such as grep, do less when it goes to /dev/null.
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        _, wait_status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        if process.returncode not in statuses:
            output.seek(0)
            said = output.read()[-4000:].decode(errors="replace")
            raise RuntimeError(f"{shlex.join(argv)}: status {process.returncode}\n{said}")
    return Timing(wall_s, usage.ru_utime + usage.ru_stime)


def peak_memory_mb(argv: Sequence[str | Path], env: Mapping[str, str] | None = None) -> float:
    """By GNU time, because the peak of a child of this process would include Python's own."""
    with tempfile.NamedTemporaryFile("r") as report:
        command = ["time", "--quiet", "--format=%M", f"--output={report.name}", *argv]
        subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        return int(report.read()) * 1024 / 1e6


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder that is removed afterwards. TMPDIR chooses its disk."""
    with tempfile.TemporaryDirectory(prefix="gpurig-bench-") as folder:
        yield Path(folder)
