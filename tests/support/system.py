"""Commands and namespaces on the machine that runs the tests."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import Any


def run(
    *argv: str | Path, check: int | None = 0, timeout: float = 120, **options: Any
) -> subprocess.CompletedProcess[str]:
    """Runs a command and asserts the exit status `check`, unless that is None."""
    if options.get("input") is None:
        options["stdin"] = subprocess.DEVNULL
    done = subprocess.run(argv, capture_output=True, text=True, timeout=timeout, **options)
    assert check in (None, done.returncode), (
        f"{shlex.join(map(str, argv))}: status {done.returncode}\n{done.stdout}{done.stderr}"
    )
    return done


class Namespaces:
    """New namespaces, such as "net" and "mount", that last no longer than this process.

    They have no names, so parallel tests cannot collide. A shell holds them until its input ends,
    and then runs `cleanup`, which therefore happens even if the tests are killed.
    """

    def __init__(self, *kinds: str, cleanup: str = "") -> None:
        assert os.geteuid() == 0, "this test needs root, which scripts/test gets through sudo"
        flags = [f"--{kind}" for kind in kinds]
        self._holder = subprocess.Popen(
            ["unshare", *flags, "sh", "-c", f"echo ready; read -r _; {cleanup}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._holder.stdout and self._holder.stdout.readline(), "cannot make namespaces"
        self.pid = self._holder.pid
        self.prefix = ["nsenter", f"--target={self.pid}", *flags]

    def script(self, commands: str) -> None:
        """Runs shell commands inside, stopping at the first that fails."""
        run(*self.prefix, "sh", "-ec", commands)

    def view(self, path: Path) -> Path:
        """A path by which this process sees what is mounted at `path` inside."""
        return Path(f"/proc/{self.pid}/root{path}")

    def close(self) -> None:
        self._holder.communicate()
