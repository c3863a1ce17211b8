"""Sending a folder to a server, beside rsync over the same sshd. Needs root, for the guest.

Sending is `run --detach -- true` until it returns: by then the files are synced in the server's
store, and the job has begun. Both tools use an open shared connection.
"""

import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import rig
from benchmarks.frame import GPURIG, Row
from support.guest import Guest
from support.runner import Gpurig, wait_until

LARGE_MB = 2000
ROUNDS = 3
MOST_SLOWER = 1.5


class Race:
    def __init__(self, person: Gpurig, guest: Guest) -> None:
        self.person, self.guest = person, guest
        self.ssh = f"ssh -oControlMaster=auto -oControlPersist=600 -S {person.home}/socket"

    def settle(self) -> None:
        """Lets the last round's work end, and opens both connections."""
        wait_until(lambda: not self.guest.run("pgrep -x gpurig", check=None).stdout, 600, 0.2)
        os.sync()
        self.person("ps", "--refresh", "--on", self.guest.alias)
        rig.seconds(self.person, *self.ssh.split(), self.guest.alias, "true")

    def forget(self) -> None:
        """Leaves the server with nothing but the agent, and the client with no hashes."""
        self.settle()
        if jobs := [row["id"] for row in self.person.json("ps")]:
            self.person("rm", "--force", *jobs)
        self.guest.run("rm -rf copy")
        shutil.rmtree(self.person.state / "cache", ignore_errors=True)

    def gpurig(self, *options: str, first: bool) -> float:
        if first:
            self.forget()
        self.settle()
        command = ["run", "--on", self.guest.alias, *options, "--", "true"]
        took = rig.seconds(self.person, GPURIG, *command)
        self.settle()
        job = self.person.json("ps")[0]
        assert job["state"] == "succeeded", job
        self.person("pull", job["id"])  # which removes its working folder
        return took

    def rsync(self, *options: str, first: bool) -> float:
        if first:
            self.forget()
        self.settle()
        command = ["rsync", "-a", *options, "-e", self.ssh, "./", f"{self.guest.alias}:copy"]
        return rig.seconds(self.person, *command)


def race_rows(race: Race, what: str) -> list[Row]:
    def compare(first: bool, rounds: int) -> list[float]:
        ours = partial(race.gpurig, "--detach", first=first)
        return rig.in_turns(rounds, [ours, partial(race.rsync, first=first)])

    # The figures that have no target are taken once.
    synced, whole = race.rsync("--fsync", first=True), race.gpurig(first=True)
    sent, rsync = compare(first=True, rounds=ROUNDS)
    race.gpurig("--detach", first=False)  # both copies are now there
    sent_again, rsync_again = compare(first=False, rounds=ROUNDS + 2)
    whole_again = race.gpurig(first=False)
    least = round(1 / MOST_SLOWER, 3)
    return [
        Row(f"{what}, first time", sent, "s", "rsync", rsync, min_ratio=least),
        Row(f"{what}, first time", sent, "s", "rsync --fsync", synced),
        Row(f"{what}, first time, whole run", whole, "s", "rsync", rsync),
        Row(f"{what}, unchanged", sent_again, "s", "rsync", rsync_again, min_ratio=least),
        Row(f"{what}, unchanged, whole run", whole_again, "s", "rsync", rsync_again),
    ]


def load_rows(what: str, write: Callable[[Path], None]) -> list[Row]:
    with rig.client_and_server() as (person, guest):
        write(person.cwd)
        return race_rows(Race(person, guest), what)


def small_rows() -> list[Row]:
    return load_rows(f"{rig.MANY_FILES:,} small files", rig.write_many_files)


def large_rows() -> list[Row]:
    return load_rows("2 GB", lambda folder: rig.write_large_file(folder / "large", LARGE_MB))


def run() -> list[Row]:
    return small_rows() + large_rows()
