"""A small real file system, to fill up or to lose power."""

import errno
import os
from pathlib import Path

from support.system import Namespaces, run

# Nothing reaches the image early: no timed journal commit, and no flush implied by a rename.
_OPTIONS = "loop,commit=3600,noauto_da_alloc"


class Disk:
    """An ext4 image mounted at `mountpoint`, within `space` if given, and seen at `path`."""

    def __init__(
        self, image: Path, mountpoint: Path, megabytes: int, space: Namespaces | None = None
    ) -> None:
        self._image = image
        self._mountpoint = mountpoint
        self._prefix = space.prefix if space else []
        self.path = space.view(mountpoint) if space else mountpoint
        run("mkfs.ext4", "-q", "-m", "0", "-b", "4096", "-I", "256", image, f"{megabytes}M")
        self.path.mkdir(parents=True, exist_ok=True)
        self._mount()
        (self.path / "lost+found").rmdir()
        self.sync()

    def sync(self) -> None:
        run("sync", "--file-system", self.path)

    def fill(self, leave_bytes: int = 0) -> None:
        """Takes all the free space but `leave_bytes`."""
        with open(self.path / ".filler", "ab", buffering=0) as filler:
            for chunk in (1 << 20, 4096):
                try:
                    while True:
                        os.posix_fallocate(filler.fileno(), filler.seek(0, os.SEEK_END), chunk)
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
            filler.truncate(max(0, filler.seek(0, os.SEEK_END) - leave_bytes))
        self.sync()

    def free(self) -> None:
        """Gives back what fill() took."""
        (self.path / ".filler").unlink()
        self.sync()

    def lose_unsynced(self) -> None:
        """Leaves only what had reached the disk, as a power cut does. End its writers first."""
        survivor = self._image.with_suffix(".synced")
        run("cp", "--sparse=always", self._image, survivor)
        self._unmount()
        survivor.replace(self._image)
        self._mount()

    def close(self) -> None:
        self._unmount()
        self._image.unlink()

    def _mount(self) -> None:
        run(*self._prefix, "mount", "-o", _OPTIONS, self._image, self._mountpoint)

    def _unmount(self) -> None:
        run(*self._prefix, "umount", "--lazy", self._mountpoint)
