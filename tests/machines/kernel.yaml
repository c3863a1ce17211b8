# The kernel module, the driver's libraries and the device nodes.

driver-550-upgraded-not-rebooted:
  source: https://github.com/oddmario/NVIDIA-Ubuntu-Driver-Guide/issues/4
  from: [server]
  with: {driver: 550.107.02}
  fault: {with: {module: 550.90.07}}
  finds: driver-library-mismatch
  says: [550.107.02, 550.90.07, sudo reboot]
  never_says: [apt install]

mismatch-survives-reboot:
  source: https://github.com/illinois-scicomp/machine-shop-maintenance/issues/70
  from: [server, debian]
  with: {driver: 525.85.12, release: "11"}
  fault:
    from: [{package: {name: nvidia-kernel-dkms, state: unpacked}}]
    with: {module: 520.56.06, module_file: 520.56.06}
  finds: driver-library-mismatch
  says: [a reboot will not help, nvidia-kernel-dkms is unpacked, --fix-broken]

only-nvml-is-newer:
  from: [server]
  fault:
    files:
      /opt/old/libnvidia-ml.so.535.54.03: {elf: {soname: libnvidia-ml.so.1}, links: [libnvidia-ml.so.1]}
    env: {LD_LIBRARY_PATH: /opt/old}
  finds: driver-library-mismatch
  says: [/opt/old/libnvidia-ml.so.535.54.03, take /opt/old out]

image-brings-its-own-driver:
  from: [container]
  fault: {with: {module: 570.86.15}}
  finds: driver-library-mismatch
  says: [from the image]

mismatch-in-a-tree-of-three-files:
  with: {module: 535.183.01}
  files:
    /sys/module/nvidia/version: <module>
    /usr/lib64/libcuda.so.535.183.01: {links: [libcuda.so.1]}
  fault: {with: {module: 535.161.08}}
  finds: driver-library-mismatch

driver-without-libcuda:
  from: [server, debian]
  fault: {remove: ["*/libcuda.so*"]}
  finds: driver-library-missing
  says: [apt install libcuda1]

kernel-upgraded-headers-missing:
  source: https://github.com/elementary/os-patches/issues/155
  from: [server-unloaded]
  with: {pci: 134d, driver: 450.80.02, kernel: 5.8.0-25-generic}
  fault:
    with: {built_for: 5.4.0-52-generic}
    remove: [/usr/lib/modules/<kernel>/build]
  repair: {from: [module-comes-up]}
  finds: kernel-module-missing
  says: [5.8.0-25-generic, 5.4.0-52-generic has one, "apt install linux-headers-$(uname -r)"]

new-kernel-falls-back-on-nouveau:
  from: [server-unloaded, fedora]
  fault: {from: [nouveau], with: {built_for: 6.7.0}}
  repair: {from: [module-comes-up]}
  finds: kernel-module-missing
  says: [akmods --force]

no-driver-at-all:
  from: [ubuntu]
  fault: {from: [card], with: {pci: 102d}}
  finds: kernel-module-missing
  says: [No NVIDIA driver is installed, apt install nvidia-driver-470]

module-present-but-not-loaded:
  from: [server-unloaded]
  fault: {from: [booted, {logged: {line: "nvidia: Unknown symbol ipmi_create_user (err -2)"}}]}
  repair: {from: [module-comes-up]}
  finds: kernel-module-missing
  says: [modprobe nvidia, Unknown symbol]
  never_says: [atlas]

dkms-gcc11-kernel-gcc12:
  source: https://github.com/pop-os/pop/issues/3117
  from: [ubuntu, card, driver-libraries, gcc]
  with: {driver: "535.98", kernel: 6.4.6-76060406-generic}
  fault:
    from: [{package: {name: nvidia-dkms-535, state: half-configured}}]
    files:
      /var/lib/dkms/nvidia/535.98/build/make.log: |
        DKMS make.log for nvidia-535.98 for kernel <kernel> (x86_64)
        warning: the compiler differs from the one used to build the kernel
        cc: error: unrecognized command-line option '-ftrivial-auto-var-init=zero'
        make: *** [Makefile:82: modules] Error 2
  repair:
    from: [driver-installed, module-comes-up]
    remove: [/var/lib/dpkg/status]
  finds: dkms-build-failed
  says: [-ftrivial-auto-var-init, built by gcc 12, is gcc 11, apt install gcc-12]

akmod-fails-on-a-newer-kernel:
  from: [ubuntu, fedora, card, driver-libraries]
  fault:
    from: [nouveau]
    files:
      /var/cache/akmods/nvidia/580.95.05-1-for-<kernel>.failed.log: |
        nv-mmap.c:707:23: error: assignment of read-only member 'vm_flags'
  repair: {from: [driver-installed, module-comes-up]}
  finds: dkms-build-failed
  says: [vm_flags, dnf install]

dkms-fails-for-the-next-boot:
  from: [server]
  fault:
    files:
      /var/lib/dkms/nvidia/580.95.05/build/make.log: |
        DKMS make.log for nvidia-580.95.05 for kernel 6.19.0-5-generic (x86_64)
        make: *** [Makefile:82: modules] Error 2
  repair:
    files: {/usr/lib/modules/6.19.0-5-generic/updates/dkms/nvidia.ko.zst: ""}
  finds: dkms-build-failed
  severity: warning
  says: [booting that will lose the GPU]

nouveau-blacklisted-only-in-initrd:
  source: https://github.com/negativo17/nvidia-driver/issues/73
  from: [server-unloaded, fedora]
  with: {pci: 13c2, driver: "415.27"}
  fault:
    from: [nouveau]
    files: {/proc/cmdline: ro rd.driver.blacklist=nouveau}
  repair: {from: [module-comes-up]}
  finds: nouveau-bound
  says: [only in the initial RAM disk, blacklist nouveau, dracut]

nouveau-and-nothing-else:
  from: [ubuntu]
  fault: {from: [card, nouveau]}
  finds: nouveau-bound
  says: [apt install nvidia-driver-580-open]

azure-secure-boot-after-apt-upgrade:
  source: https://github.com/MicrosoftDocs/azure-docs/issues/111536
  from: [server-unloaded, booted]
  fault:
    from: [secure-boot-on, {logged: {line: Loading of module with unavailable key is rejected}}]
  repair: {from: [module-comes-up]}
  finds: secure-boot
  says: [unavailable key, mokutil --import /var/lib/shim-signed]

fedora-secure-boot-left-on:
  source: https://github.com/gridhead/nvidia-auto-installer-for-fedora-linux/issues/75
  from: [server-unloaded, fedora]
  with: {pci: 1f06, driver: "465.31"}
  fault: {from: [secure-boot-on, nouveau]}
  repair: {from: [module-comes-up]}
  finds: secure-boot
  says: [has no signature, akmods]

lockdown-without-efi-variables:
  from: [server-unloaded]
  fault:
    files: {/sys/kernel/security/lockdown: "none [integrity] confidentiality"}
  repair: {from: [module-comes-up]}
  finds: secure-boot

driver595-ignores-gtx1050:
  source: https://github.com/NixOS/nixos-hardware/issues/1828
  from: [server-unloaded, booted]
  with: {pci: 1c8d}
  files: {/etc/os-release: "ID=nixos\nPRETTY_NAME=\"NixOS 26.05\"\n"}
  fault:
    from: [{logged: {line: "NVRM:  supported through the NVIDIA 580.xx Legacy drivers. Please"}}]
    with: {driver: 595.58.03}
  repair: {from: [module-comes-up], with: {driver: 580.95.05}}
  finds: driver-dropped-gpu
  says: [Pascal, Legacy drivers, branch 580 with the proprietary]

k80-after-driver-upgrade:
  from: [server-unloaded]
  with: {pci: 102d}
  fault: {with: {driver: 535.183.01}}
  repair: {from: [module-comes-up], with: {driver: 470.256.02}}
  finds: driver-dropped-gpu
  says: [K80, nvidia-driver-470]

driver-older-than-the-card:
  from: [server-unloaded]
  fault: {with: {driver: 470.256.02}}
  repair: {from: [module-comes-up], with: {driver: 580.95.05}}
  finds: driver-too-old
  says: [branch 520]

blackwell-on-proprietary-module:
  source: https://github.com/getsolus/packages/issues/5575
  from: [server]
  with: {pci: 2b85, driver: "570.144"}
  fault: {}
  repair: {from: [open-module]}
  finds: wrong-module-flavour
  says: [only with the open, nvidia-driver-580-open]

v100-on-open-module:
  from: [server-unloaded]
  with: {pci: 1db1}
  fault: {from: [open-module]}
  repair: {from: [module-comes-up], with: {licence: NVIDIA, banner: x86_64 Kernel Module}}
  finds: wrong-module-flavour
  says: [only with the proprietary, nvidia.ko is the open one]
  never_says: [580-open]

uvm-module-not-loaded:
  source: https://github.com/gorgonia/cu/issues/2
  from: [server]
  with: {pci: 1b80, driver: "375.26"}
  fault: {from: [no-uvm]}
  finds: uvm-missing
  says: [modprobe nvidia_uvm]

uvm-switched-off:
  from: [server, setuid-nvidia-modprobe]
  fault:
    from: [no-uvm]
    files: {/etc/modprobe.d/local.conf: "install nvidia_uvm /bin/false\n"}
  finds: uvm-missing
  says: [/etc/modprobe.d/local.conf]

uvm-nodes-absent-under-podman:
  source: https://github.com/pytorch/pytorch/issues/49081
  from: [container]
  remove: [/.dockerenv]
  files: {/run/.containerenv: ""}
  fault: {remove: [/dev/nvidia-uvm]}
  finds: uvm-missing
  says: [on the host]

jax-cuda-dead-after-suspend:
  source: https://github.com/gbionics/jaxsim/issues/50
  from: [server, booted, {logged: {line: "PM: suspend exit"}}]
  fault:
    from: [{logged: {line: "NVRM: Xid (PCI:0000:01:00): 31, pid=4312, Ch 00000002, MMU Fault"}}]
  repair:
    from: [{logged: {line: "nvidia-uvm: Loaded the UVM driver, major device number 511."}}]
  finds: suspend-resume
  severity: warning
  says: [rmmod nvidia_uvm]

asleep-once-with-no-log:
  from: [server]
  fault:
    files: {/sys/power/suspend_stats/success: "1"}
  finds: suspend-resume
  severity: info

gpu-fell-off-the-bus:
  from: [server, booted]
  fault:
    from: [{logged: {line: "NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus."}}]
  repair:
    from: [{logged: {line: Linux version <kernel> (buildd@builder)}}]
  finds: gpu-lost

user-not-in-video-group:
  source: https://github.com/AUTOMATIC1111/stable-diffusion-webui/issues/3207
  from: [server, users]
  files:
    /dev/nvidiactl: {mode: "660"}
    /dev/nvidia0: {mode: "660"}
  fault: {}
  repair: {with: {video: user}}
  finds: device-permissions
  says: [usermod -aG video user]

group-not-taken-up-by-the-process:
  from: [server, users]
  with: {video: user, groups: 44 1000}
  files:
    /dev/nvidia0: {mode: "660"}
    /proc/driver/nvidia/params: "DeviceFileUID: 0\nDeviceFileGID: 44\nDeviceFileMode: 432\n"
    /proc/self/status: "Uid:\t1000\t1000\nGid:\t1000\t1000\nGroups:\t<groups>\n"
  fault: {with: {groups: "1000"}}
  finds: device-permissions
  says: [log in again]

wsl-linux-driver-installed:
  source: https://github.com/Genesis-Embodied-AI/genesis-world/issues/114
  from: [wsl]
  fault:
    from: [driver-libraries]
    env: {LD_LIBRARY_PATH: <lib>}
  finds: wsl-libcuda
  says: [libcuda.so.580.95.05, apt purge]

wsl-libraries-off-the-path:
  from: [wsl]
  fault: {remove: [/etc/ld.so.conf.d/ld.wsl.conf]}
  finds: wsl-libcuda
  says: [ldconfig]

secure-boot-in-a-tree-with-no-bus:
  files:
    /proc/modules: "ext4 1003520 1 - Live\n"
    /usr/bin/nvidia-smi: ""
  fault:
    files: {/var/log/dmesg: "Lockdown: modprobe: unsigned module loading is restricted\n"}
  repair:
    append: {/proc/modules: "nvidia 54292480 1 - Live\nnvidia_uvm 4956160 0 - Live\n"}
  finds: secure-boot
