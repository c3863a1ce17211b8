"""What the benchmarks of jobs share: a client, a server, and folders to send."""

import os
import random
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.frame import GPURIG, scratch, time_command
from support.guest import Guest, booted_guest
from support.runner import Gpurig

MANY_FILES = 20_000


@contextmanager
def client() -> Iterator[Gpurig]:
    with scratch() as base, closing(Gpurig(base, GPURIG)) as person:
        del person.env["ASAN_OPTIONS"], person.env["UBSAN_OPTIONS"]
        yield person


@contextmanager
def client_and_server() -> Iterator[tuple[Gpurig, Guest]]:
    with client() as person, booted_guest(person, person.home.parent) as guest:
        person.env["GPURIG_AGENT"] = str(GPURIG)
        yield person, guest


def seconds(person: Gpurig, *argv: str | Path) -> float:
    """The wall time of one command, typed where and as the client is."""
    command = [*person.prefix, *argv]
    return time_command(command, runs=1, warm_up=0, cwd=person.cwd, env=person.env).wall_s


def in_turns(rounds: int, measures: Sequence[Callable[[], float]]) -> list[float]:
    """The median of each. They take turns, so that other load on the machine hits all alike."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def write_many_files(folder: Path) -> None:
    """Of 1 to 8 kB each, a hundred to a folder."""
    rng = random.Random(0)
    for number in range(MANY_FILES):
        path = folder / f"{number // 100:03}/{number:05}.dat"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(rng.randbytes(rng.randrange(1000, 8000)))


def write_large_file(path: Path, megabytes: int) -> None:
    with path.open("wb") as out:
        for _ in range(megabytes):
            out.write(os.urandom(10**6))
