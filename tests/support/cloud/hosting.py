"""Gives machines their guests, and keeps each guest's port 22 as its security groups say."""

import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from support.cloud import backend, catalog
from support.cloud.calls import Call, Params, Refusal, Reply
from support.cloud.guest import CloudGuest, driver_library
from support.cloud.image import cloud_image
from support.cloud.machine import BY_ERROR, Machine
from support.wheelhouse import stock_basics

_NOWHERE = "198.51.100"  # reserved for documentation, and with no route from the test's network


class Hosting:
    """Methods named as operations answer those calls."""

    def __init__(self, cloud: Any, base: Path) -> None:
        # Both may download, which threads inside the test's network cannot.
        cloud_image()
        stock_basics()
        self.gpus = True  # whether guests show their type's GPUs, if their image has a driver
        self.role_seconds = 6 * 3600.0
        self.before_boot: list[Callable[[Machine], Any]] = []
        self._cloud, self._base = cloud, base
        self._joining = threading.Lock()

    def keep_warm(self, inside: str = ".cache") -> None:
        """Shares a folder among all later machines, so that only the first installs packages."""
        folder = self._base / f"warm-{len(self.before_boot)}"
        self.before_boot.append(lambda machine: machine.guest.share(folder, inside))

    def outfit(self) -> Callable[[Machine], None]:
        """How to prepare a machine, by the settings as they are now."""
        fault = self._cloud.faults.boot
        return functools.partial(self._prepare, self._cloud.boot_guests and not fault, fault)

    def _prepare(self, boots: bool, fault: str | None, machine: Machine) -> None:
        if fault == "error":
            machine.end(BY_ERROR)
        elif fault == "hang":
            machine.last_console = b"Kernel panic - not syncing: VFS: Unable to mount root fs\r\n"
        if not boots:
            machine.address = f"{_NOWHERE}.{self._cloud.machines.index(machine) % 254 + 1}"
            return
        with self._joining:
            machine.guest = guest = CloudGuest(self._cloud.network, self._base)
        machine.address = guest.address
        variables = {
            "AWS_ENDPOINT_URL": self._cloud.url,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": self._cloud.metadata_url,
        }
        plain = [image.id(machine.region) for image in catalog.IMAGES if not image.has_driver]
        gpus = catalog.gpus(machine.type)
        if self.gpus and gpus and machine.launch.image["ImageId"] not in plain:
            with self._joining:
                variables |= guest.install_gpus(gpus, driver_library())
        guest.seed(machine.id, machine.user_data, variables)
        with self._cloud.lock:
            guest.open_ssh_to(self.ssh_sources(machine))
        for hook in self.before_boot:
            hook(machine)

    def ssh_sources(self, machine: Machine) -> list[str]:
        """The address ranges that a machine's groups let in to port 22."""
        if not machine.groups:
            return []
        with self._cloud.lock:
            found = backend.ask(
                "ec2", machine.region, "DescribeSecurityGroups", GroupIds=machine.groups
            )
        return [
            source["CidrIp"]
            for group in found["SecurityGroups"]
            for rule in group["IpPermissions"]
            if rule["IpProtocol"] in ("-1", "tcp", "6")
            if rule.get("FromPort", 22) <= 22 <= rule.get("ToPort", 22)
            for source in rule.get("IpRanges", [])
        ]

    def _change_ingress(self, call: Call) -> Reply:
        reply = backend.forward(call)
        for machine in self._cloud.machines:
            if machine.is_live and machine.guest:
                machine.guest.open_ssh_to(self.ssh_sources(machine))
        return reply

    AuthorizeSecurityGroupIngress = RevokeSecurityGroupIngress = _change_ingress

    def ModifyInstanceAttribute(self, call: Call) -> Reply:
        [machine] = self._cloud.fleet.find(call.region, [call.params["InstanceId"]])
        if groups := call.params.get("Groups"):
            backend.ask("ec2", call.region, "DescribeSecurityGroups", GroupIds=groups)
            machine.groups = groups
        return self._change_ingress(call)

    def DeleteSecurityGroup(self, call: Call) -> Reply:
        group = call.params.get("GroupId")
        if any(
            group in each.groups and each.state != "terminated" for each in self._cloud.machines
        ):
            raise Refusal("DependencyViolation", f"resource {group} has a dependent object")
        return backend.forward(call)

    def SendSSHPublicKey(self, call: Call) -> Params:
        machine = self._cloud.fleet.machines.get(call.params["InstanceId"])
        if not machine or machine.region != call.region:
            raise Refusal("EC2InstanceNotFoundException", "Instance not found.")
        if machine.state != "running":
            raise Refusal("EC2InstanceStateInvalidException", "Instance is not in a valid state.")
        if machine.guest:
            machine.guest.lend_key(call.params["InstanceOSUser"], call.params["SSHPublicKey"])
        return {"RequestId": machine.id, "Success": True}
