# Partial copies, which hold little more than a bug report states.

driver-library-without-its-link:
  with: {module: 535.129.03}
  files:
    /sys/module/nvidia/version: <module>
    /usr/lib/x86_64-linux-gnu/libcuda.so.535.129.03: {elf: {}}
  fault: {with: {module: 535.104.05}}
  finds: driver-library-mismatch

nvml-and-no-other-library:
  with: {module: 535.129.03}
  files:
    /sys/module/nvidia/version: <module>
    /usr/lib64/libnvidia-ml.so.535.129.03: {links: [libnvidia-ml.so.1]}
  fault: {with: {module: 535.104.05}}
  finds: driver-library-mismatch

loader-settings-without-their-main-file:
  from: [card]
  args: [--python, /opt/venv]
  files:
    /opt/venv/pyvenv.cfg: "version = 3.10.12\n"
    /opt/venv/lib/python3.10/site-packages/tensorflow-2.10.0.dist-info/METADATA: ""
    /usr/local/cuda-11.2/lib64/libcudart.so.11.0: {elf: {}}
    /usr/local/cuda-11.2/lib64/libcudnn.so.8: {elf: {}}
  fault: {}
  repair: {files: {/etc/ld.so.conf.d/cuda.conf: "/usr/local/cuda-11.2/lib64\n"}}
  finds: library-not-on-loader-path

cpu-flags-and-a-package-name:
  args: [--python, /opt/venv]
  with: {flags: sse4_2 avx}
  files:
    /opt/venv/pyvenv.cfg: "version = 3.10.12\n"
    /opt/venv/lib/python3.10/site-packages/tensorflow-2.10.0.dist-info/METADATA: ""
    /proc/cpuinfo: "flags : <flags>\n"
  fault: {with: {flags: sse4_2}}
  finds: cpu-lacks-avx

glibc-known-from-dpkg:
  args: [--python, /opt/venv]
  with: {site: /opt/venv/lib/python3.10/site-packages, libc: "2.36"}
  files:
    /opt/venv/pyvenv.cfg: "version = 3.10.12\n"
    <site>/torch/version.py: "__version__ = '1.13.1'\ncuda = None\n"
    <site>/torch/lib/libtorch_cpu.so: {elf: {execstack: "yes"}}
    /var/lib/dpkg/status: "Package: libc6\nStatus: install ok installed\nVersion: <libc>-6\n"
  fault: {with: {libc: "2.41"}}
  finds: execstack-refused

glibc-known-from-its-symbols:
  args: [--python, /opt/venv]
  with: {site: /opt/venv/lib/python3.10/site-packages, libc: "2.36"}
  files:
    /opt/venv/pyvenv.cfg: "version = 3.10.12\n"
    <site>/torch/version.py: "__version__ = '1.13.1'\ncuda = None\n"
    <site>/torch/lib/libtorch_cpu.so: {elf: {execstack: "yes"}}
    /lib64/libc.so.6: {elf: {defines: [a@GLIBC_2.4, b@GLIBC_<libc>]}}
  fault: {with: {libc: "2.41"}}
  finds: execstack-refused

list-of-packages-with-an-old-cudnn:
  from: [server, venv]
  with: {listed: 9.8.0.87}
  files:
    <site>/jaxlib-0.6.2.dist-info/METADATA: ""
    <site>/jax_cuda12_plugin-0.6.2.dist-info/METADATA: ""
    <site>/nvidia_cudnn_cu12-<listed>.dist-info/METADATA: ""
  fault: {with: {listed: 9.1.0.70}}
  finds: cudnn-older-than-build
  says: [9.1.0.70]

cupy-and-a-toolkit-of-one-library:
  from: [server, venv]
  with: {for: "12"}
  env: {LD_LIBRARY_PATH: /usr/local/cuda-12.2/lib64}
  files:
    <site>/cupy_cuda<for>x-13.3.0.dist-info/METADATA: ""
    /usr/local/cuda-12.2/lib64/libcudart.so.12: {elf: {}}
  fault: {with: {for: "11"}}
  finds: soname-version-mismatch

glibc-known-by-its-name-alone:
  args: [--python, /opt/venv]
  with: {site: /opt/venv/lib/python3.10/site-packages, libc: "2.28"}
  files:
    /opt/venv/pyvenv.cfg: "version = 3.10.12\n"
    <site>/torch/version.py: "__version__ = '2.7.0'\ncuda = None\n"
    <site>/torch/lib/libtorch_cpu.so: {elf: {uses: {libm.so.6: [f@GLIBC_2.27]}}}
    /lib64/libc-<libc>.so: {elf: {soname: libc.so.6}, links: [libc.so.6]}
  fault: {with: {libc: "2.17"}}
  finds: glibc-too-old
  says: ["2.27", "2.17"]
