# Machines that must raise no alarm.

plain-server:
  from: [server, toolkit-in-use]

laptop-with-no-gpu:
  from: [ubuntu, docker, toolkit, secure-boot-on]
  env: {CUDA_VISIBLE_DEVICES: ""}
  verdict: cpu

optimus-laptop:
  from: [server, secure-boot-on, booted, {logged: {line: "PM: suspend exit"}}]
  with: {pci: 25a0}
  files:
    /sys/bus/pci/devices/0000:00:02.0/vendor: "0x8086"
    /sys/bus/pci/devices/0000:00:02.0/class: "0x030000"
    /sys/bus/pci/devices/0000:01:00.1/vendor: "0x10de"
    /sys/bus/pci/devices/0000:01:00.1/device: "0x2291"
    /sys/bus/pci/devices/0000:01:00.1/class: "0x040300"
    /etc/modprobe.d/nvidia.conf: "blacklist nouveau\n# blacklist nvidia\n"

optimus-laptop-saving-power:
  from: [server-unloaded, secure-boot-on]
  files: {/usr/lib/modprobe.d/blacklist-nvidia.conf: "blacklist nvidia\nalias nvidia off\n"}
  also: [kernel-module-missing]
  verdict: cpu

uvm-not-needed-yet:
  from: [server, no-uvm, setuid-nvidia-modprobe]

headless-server-before-its-first-program:
  from: [server-unloaded, setuid-nvidia-modprobe]

old-display-card-beside-a-new-gpu:
  from: [server, {card: {slot: "02", pci: 128b}}]
  env: {CUDA_VISIBLE_DEVICES: "0"}
  also: [driver-dropped-gpu]

wsl2:
  from: [wsl, toolkit-in-use]
  files: {/usr/bin/docker: ""}

wsl2-without-a-gpu:
  from: [wsl]
  remove: [/usr/lib/wsl/lib, /dev/dxg]
  verdict: cpu

docker-desktop-on-wsl2:
  from: [wsl]
  remove: [/usr/lib/wsl/lib]
  files:
    /.dockerenv: ""
    /usr/lib/wsl/drivers/nv_dispi.inf_amd64_0/libcuda.so.1.1: {elf: {}}
    <lib>/libcuda.so.1: {elf: {defines: [cuInit]}}

container-with-a-gpu:
  from: [container, toolkit-in-use]
  files: {/sys/fs/cgroup/devices/devices.list: "c 195:* rwm\n"}

hgx-server:
  from: [hgx, open-module, fabric-manager, fabric-manager-running, docker, container-toolkit]

container-on-an-hgx-server:
  from: [hgx]
  files: {/.dockerenv: ""}

one-mig-slice:
  from: [server]
  with: {pci: 20b0}
  files: {/proc/driver/nvidia/capabilities/gpu0/mig/gi1/ci0/access: ""}

cloud-image:
  from:
    - server
    - open-module
    - toolkit-in-use
    - {toolkit: {cuda: "11.8", cudart: "11.0", max_gcc: "10"}}
    - gcc
    - docker
    - container-toolkit
    - cuda-keyring
    - {package: {name: nvidia-driver-580-open, version: 580.95.05-0ubuntu1}}
    - {package: {name: nvidia-dkms-535, state: config-files}}
  files:
    /var/lib/dkms/nvidia/535.54.03/build/make.log: |
      DKMS make.log for nvidia-535.54.03 for kernel 5.15.0-1-generic (x86_64)
      make: *** [Makefile:82: modules] Error 2

cloud-image-on-a-machine-with-no-gpu:
  from: [ubuntu, driver-installed, toolkit-in-use, fabric-manager, docker]
  verdict: cpu

disk-that-is-not-running:
  from: [server]
  remove: [/proc, /sys, /dev]
  verdict: unknown

nodes-copied-as-plain-files:
  from: [server, users]
  remove: [/proc/modules, /usr/lib/modules]
  files: {/dev/nvidiactl: "", /dev/nvidia0: "", /dev/nvidia-uvm: ""}

nothing-but-a-driver-version:
  files:
    /proc/driver/nvidia/version: "NVRM version: NVIDIA UNIX x86_64 Kernel Module  565.77  Wed Nov 27\n"

nothing-at-all:
  verdict: unknown

jetson:
  from: [ubuntu, driver-loaded, no-uvm]
  with: {driver: 540.4.0}
  files: {/etc/nv_tegra_release: "# R36 (release)"}

image-with-nodes-left-in-it:
  from: [ubuntu]
  files: {/dev/nvidia0: "", /dev/nvidiactl: ""}
  verdict: cpu

# PyTensor has no device but the CPU, so neither its build nor this setting is a fault.
pytensor-beside-an-idle-gpu:
  from: [server, venv, {wheel: {name: pytensor, version: 2.26.4}}]
  env: {PYTENSOR_FLAGS: "floatX=float32,device=cpu"}
  verdict: cpu
