"""A network with no route out, and a person's SSH settings for the guests on it."""

import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Any

from support.runner import RELEASE_BIN, Gpurig
from support.system import Namespaces, run

_SUBNET = "192.0.2"  # reserved for documentation, so it is nobody's


def make_key(path: Path) -> str:
    """Writes a new SSH key pair, and returns the public half."""
    path.unlink(missing_ok=True)
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "test", "-f", path)
    return Path(f"{path}.pub").read_text()


class Network:
    """The client's side: a namespace that holds loopback and a bridge to the guests.

    From here on `client` runs in it, and its `ssh` reads `ssh_config` in the client's own home.
    """

    address = f"{_SUBNET}.1"

    def __init__(self, client: Gpurig) -> None:
        self._client = client
        self._space = Namespaces("net")
        self._space.script(f"""
            ip link set lo up
            # Or its address would be that of a guest's wire, and change when that guest goes.
            ip link add guests address 02:00:00:00:00:01 type bridge
            ip address add {self.address}/24 dev guests
            ip link set guests up
        """)
        self.namespace = f"/proc/{self._space.pid}/ns/net"
        self._joined = 0
        self.prefix = client.prefix = self._space.prefix

        self.ssh_dir = client.home / ".ssh"
        self.ssh_dir.mkdir(mode=0o700, exist_ok=True)
        self.ssh_config = self.ssh_dir / "config"
        self.known_hosts = self.ssh_dir / "known_hosts"
        self.public_key = make_key(self.ssh_dir / "id_ed25519")
        self.add_alias(
            "*",
            IdentityFile=f'"{self.ssh_dir}/id_ed25519"',
            IdentitiesOnly="yes",
            IdentityAgent="none",
            UserKnownHostsFile=f'"{self.known_hosts}"',
            GlobalKnownHostsFile="/dev/null",
        )
        client.env["PATH"] = f"{self._wrap_ssh()}:{client.env['PATH']}"
        client.env["GPURIG_AGENT"] = str(RELEASE_BIN)

    def _wrap_ssh(self) -> Path:
        # ssh finds its settings through the password file and ignores HOME.
        wrapper = self.ssh_dir / "bin/ssh"
        wrapper.parent.mkdir()
        command = shlex.join([str(shutil.which("ssh")), "-F", str(self.ssh_config)])
        wrapper.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        wrapper.chmod(0o755)
        return wrapper.parent

    def add_alias(self, alias: str, **settings: str) -> None:
        """Adds a Host block to the client's SSH configuration."""
        with self.ssh_config.open("a") as config:
            config.write(f"Host {alias}\n")
            config.writelines(f"    {key} {value}\n" for key, value in settings.items())

    def join(self, space: Namespaces) -> tuple[str, str]:
        """Wires another namespace to the bridge, and returns its new host name and address."""
        self._joined += 1
        name, address = f"guest{self._joined}", f"{_SUBNET}.{self._joined + 1}"
        self._space.script(f"""
            ip link add {name} type veth peer name eth0 netns {space.pid}
            ip link set {name} master guests up
        """)
        space.script(f"""
            ip link set lo up
            ip address add {address}/24 dev eth0
            ip link set eth0 up
        """)
        return name, address

    def set_plugged(self, name: str, plugged: bool) -> None:
        """Passes or silently drops a guest's packets."""
        self._space.script(f"ip link set {name} {'master guests' if plugged else 'nomaster'}")

    def run(self, *argv: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
        """Runs another program, such as ssh or rsync, where and as the client runs."""
        defaults: dict[str, Any] = {"env": self._client.env, "cwd": self._client.cwd}
        return run(*self.prefix, *argv, **(defaults | options))

    def close(self) -> None:
        self._space.close()
