"""A client on a terminal of its own."""

import os
import pty
import select
from typing import Any

from support.runner import Gpurig, Word, wait_until


class Terminal:
    def __init__(self, gpurig: Gpurig, *args: Word) -> None:
        self.fd, self._inner = pty.openpty()
        self.seen = ""
        prefix = gpurig.prefix
        gpurig.prefix = [*prefix, "setsid", "--ctty", "--wait"]
        streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), self._inner)
        self.process = gpurig.spawn(*args, start_new_session=False, **streams)
        gpurig.prefix = prefix

    def type(self, keys: str) -> None:
        os.write(self.fd, keys.encode())

    def expect(self, text: str) -> None:
        def arrived() -> bool:
            if select.select([self.fd], [], [], 0)[0]:
                self.seen += os.read(self.fd, 4096).decode(errors="replace")
            return text in self.seen

        try:
            wait_until(arrived)
        except AssertionError:
            raise AssertionError(f"{text!r} is not in {self.seen!r}") from None

    def close(self) -> None:
        os.close(self.fd)
        os.close(self._inner)
