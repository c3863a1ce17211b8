"""The guests' system plus cloud-init, as a cloud's machines start from. Run this to make it."""

import shutil
import sys
from pathlib import Path

from support.cache import CACHE, digest, locked
from support.image import OTHER_USER, USER, guest_image
from support.system import run

# The one data source is a folder on the disk, so cloud-init never looks for a metadata service.
_SETTINGS = """
datasource_list: [NoCloud]
network: {config: disabled}
growpart: {mode: "off"}
resize_rootfs: false
cloud_config_modules: [runcmd]
ssh_genkeytypes: [ecdsa, ed25519]
system_info:
  default_user: {name: ubuntu, groups: [sudo], shell: /bin/bash, sudo: ["ALL=(ALL) NOPASSWD:ALL"]}
"""
_SETUP = f"""
export DEBIAN_FRONTEND=noninteractive
apt-get update
apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \\
    cloud-init curl ca-certificates sudo iproute2
userdel --remove {USER}
userdel --remove {OTHER_USER}
useradd --create-home --shell /bin/bash --groups sudo ubuntu
cat >/etc/cloud/cloud.cfg.d/99_test_cloud.cfg <<'END'{_SETTINGS}END
systemctl mask systemd-networkd-wait-online.service networking.service cloud-init-local.service
systemctl unmask timers.target
rm -f /etc/systemd/system/timers.target.wants/*
rm -rf /var/cache/apt /var/lib/apt/lists /usr/share/doc /usr/share/man
rm /etc/resolv.conf /etc/hosts
"""


def cloud_image() -> Path:
    """The root folder, made on first use. Guests only read it."""
    base = guest_image()
    image = CACHE / f"cloud-{digest(base.parent.name, _SETUP)}" / "root"
    with locked("cloud"):
        if not image.exists():
            print(f"Making the cloud machines' system in {image}, once...", file=sys.stderr)
            image.parent.mkdir(mode=0o700, exist_ok=True)  # it will hold set-user-id programs
            draft = image.with_name("draft")
            shutil.rmtree(draft, ignore_errors=True)
            run("cp", "-a", "--reflink=auto", base, draft, timeout=600)
            for name in ("resolv.conf", "hosts"):
                shutil.copyfile(f"/etc/{name}", draft / "etc" / name)
            apart = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
            run(*apart, "chroot", draft, "sh", "-ec", _SETUP, timeout=1800)
            draft.rename(image)
    return image


if __name__ == "__main__":
    cloud_image()
