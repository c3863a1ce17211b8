# Libraries that the loader does not find, or finds in the wrong copy.

tf16-wants-cuda90-has-91:
  source: https://github.com/tensorflow/tensorflow/issues/17629
  from: [server, tensorflow-1, old-toolkit]
  with: {pci: 134d, driver: "390.48", tf: 1.6.0, tf_cuda: "9.0", tf_cudnn: "7", cuda: "9.0", has_cudnn: 7.0.5, cudnn_link: "7", code: [sm_35, sm_50]}
  fault: {with: {cuda: "9.1"}}
  finds: soname-version-mismatch
  says: [libcublas.so.9.0, /usr/local/cuda-9.1/lib64, install CUDA 9.0]
  never_says: [LD_LIBRARY_PATH]

tf13-wants-cudnn6-has-51:
  source: https://github.com/tensorflow/tensorflow/issues/12521
  from: [server, tensorflow-1, old-toolkit]
  with: {pci: 1b80, driver: "375.66", cuda: "8.0", cudnn_link: "6"}
  fault: {with: {has_cudnn: 5.1.10, cudnn_link: "5"}}
  finds: soname-version-mismatch
  says: [libcudnn.so.6, libcudnn.so.5.1.10, install cuDNN 6.0 for CUDA 8.0]

tf13-cuda8-off-the-path:
  from: [server, tensorflow-1, old-toolkit]
  with: {pci: 102d, driver: "375.66", cuda: "8.0", cudnn_link: "6"}
  fault: {remove: [/etc/ld.so.conf.d/cuda.conf]}
  repair: {env: {LD_LIBRARY_PATH: /usr/local/cuda/lib64}}
  finds: library-not-on-loader-path
  says: [libcusolver.so.8.0, /usr/local/cuda-8.0/lib64, sudo ldconfig]

cudnn-copied-without-its-link:
  from: [server, tensorflow-1, old-toolkit]
  with: {pci: 102d, driver: "375.66", cuda: "8.0", cudnn_link: "6"}
  fault: {with: {cudnn_link: unused}}
  finds: library-not-on-loader-path
  says: [sudo ln -s /usr/local/cuda-8.0/lib64/libcudnn.so.6.0.21]

tf13-asked-about-with-cudnn51:
  from: [server, old-toolkit]
  with: {pci: 102d, driver: "375.66", cuda: "8.0", cudnn_link: "6"}
  args: [--stack, tensorflow==1.3]
  files:
    /usr/local/cuda-8.0/lib64/libcufft.so.8.0: {elf: {soname: libcufft.so.8.0}}
    /usr/local/cuda-8.0/lib64/libcusparse.so.8.0: {elf: {soname: libcusparse.so.8.0}}
  fault: {with: {has_cudnn: 5.1.10, cudnn_link: "5"}}
  finds: soname-version-mismatch
  says: [tensorflow 1.3 needs libcudnn.so.6]

cupy-cuda12x-on-toolkit-13:
  source: https://github.com/rapidsai/deployment/issues/709
  from: [server, cupy, toolkit-in-use]
  with: {cuda: "13.0", cudart: "13", cupy_cuda: "13"}
  files: {/usr/local/cuda-13.0/lib64/libnvrtc.so.13: {elf: {}}}
  fault: {with: {cupy_cuda: "12"}}
  finds: soname-version-mismatch
  says: [libnvrtc.so.12, pip install cupy-cuda13x]

tf212-pip-cudnn-not-searched:
  source: https://github.com/rstudio/tensorflow/issues/569
  from: [server, venv, tensorflow-2, toolkit-11, cudnn-wheel]
  with: {tf: 2.12.0, tf_cuda: "11.8", tf_cudnn: "8", cuda: "11.8", cu: "11", cudnn: 8.6.0.163, cudnn_major: "8"}
  repair: {env: {LD_LIBRARY_PATH: <site>/nvidia/cudnn/lib}}
  fault: {}
  finds: library-not-on-loader-path
  says: [export LD_LIBRARY_PATH=/home/user/venv/lib/python3.11/site-packages/nvidia/cudnn/lib]

tf2161-and-cuda-no-gpu:
  source: https://github.com/tensorflow/tensorflow/issues/63362
  from: [server, tensorflow-and-cuda]
  with: {tf: 2.16.1, tf_cuda: "12.3", tf_cudnn: "8", cudnn: 8.9.7.29, cudnn_major: "8"}
  fault: {with: {tf_path: $ORIGIN}}
  finds: library-not-on-loader-path
  says: [ln -sf, libcudnn.so.8]
  never_says: [LD_LIBRARY_PATH]

tensorflow-with-no-cuda-at-all:
  from: [server, venv, tensorflow-2, nvcc-wheel]
  fault: {}
  repair: {from: [tensorflow-and-cuda]}
  finds: library-missing
  says: ["tensorflow[and-cuda]==2.18.0"]

torch-nvjitlink-from-system-121:
  source: https://github.com/infiniflow/ragflow/issues/4466
  from: [server, torch, toolkit]
  with: {cuda: "12.1"}
  files:
    /usr/local/cuda-12.1/lib64/libnvJitLink.so.12: {elf: {defines: [__nvJitLinkAddData_12_0@libnvJitLink.so.12]}}
  fault: {env: {LD_LIBRARY_PATH: "/opt/other:/usr/local/cuda-12.1/lib64:"}}
  finds: library-shadowing
  says: [__nvJitLinkAddData_12_1, found through LD_LIBRARY_PATH, export LD_LIBRARY_PATH=/opt/other]

torch-cublas-invalid-value-mixed-lt:
  source: https://github.com/pytorch/pytorch/pull/174320
  from: [server, torch, toolkit]
  files:
    /usr/local/cuda-12.4/lib64/libcublasLt.so.12.9.1.4: {elf: {}, links: [libcublasLt.so.12]}
  fault: {env: {LD_LIBRARY_PATH: /usr/local/cuda-12.4/lib64}}
  finds: library-shadowing
  says: [libcublasLt.so.12.9.1.4, must match libcublas.so.12, unset LD_LIBRARY_PATH]

part-of-cudnn-from-the-system:
  from: [server, torch]
  files: {/opt/cudnn/lib/libcudnn_graph.so.9.8.0: {elf: {}, links: [libcudnn_graph.so.9]}}
  fault: {env: {LD_LIBRARY_PATH: /opt/cudnn/lib}}
  finds: library-shadowing
  says: [libcudnn_graph.so.9.8.0]

torch-2017-conda-cudnn6-shadows-7:
  source: https://github.com/pytorch/pytorch/issues/3567
  from: [server, torch-from-conda, old-toolkit]
  with:
    pci: 1b80
    torch: 0.3.0
    build: py36_0
    torch_cuda: "'9.0'"
    cuda: "9.0"
    has_cudnn: 7.0.3
    cudnn_link: "7"
    extension: {uses: {libcudnn.so: [cudnnSetConvolutionGroupCount]}, rpath: $ORIGIN/../../..:/usr/local/cuda/lib64}
  files:
    /usr/local/cuda-9.0/lib64/libcudnn.so.7.0.3:
      {elf: {defines: [cudnnSetConvolutionGroupCount]}, links: [libcudnn.so.7, libcudnn.so]}
  fault:
    files:
      <prefix>/conda-meta/cudnn-6.0.21-cuda8.0_0.json: "{}"
      <prefix>/lib/libcudnn.so.6.0.21: {elf: {}, links: [libcudnn.so.6, libcudnn.so]}
  finds: library-shadowing
  says: [envs/ml/lib/libcudnn.so.6.0.21, the RPATH of _C, libcudnn.so.7.0.3 would do, conda package]

jax-cudnn-805-needs-81:
  source: https://github.com/jax-ml/jax/issues/6517
  from: [server, venv, jaxlib, toolkit-11, system-cudnn]
  with: {pci: 1eb8, jaxlib: 0.1.65+cuda112, cuda: "11.2", has_cudnn: 8.1.0}
  fault: {with: {has_cudnn: 8.0.5}}
  finds: cudnn-older-than-build
  says: [built with cuDNN 8.1, 8.0.5]

torch-holds-cudnn-below-jax:
  from: [server, venv, jaxlib, jax-plugin]
  with: {jaxlib: 0.6.2, cudnn: 9.10.2.21}
  fault: {with: {cudnn: 9.1.0.70}}
  finds: cudnn-older-than-build
  says: ["nvidia-cudnn-cu12>=9.8,<10"]

numba-loads-stub-libcuda:
  source: https://github.com/numba/numba/issues/8985
  from: [server]
  files: {/opt/cuda-12.1/lib64/stubs/libcuda.so: {elf: {soname: libcuda.so.1}}}
  fault: {env: {LD_LIBRARY_PATH: /opt/cuda-12.1/lib64/stubs}}
  finds: stub-libcuda
  says: [unset LD_LIBRARY_PATH]

error-804-compat-on-geforce:
  source: https://github.com/QuipNetwork/quip-miner/issues/24
  from: [container]
  with: {pci: "2504", driver: 570.211.01}
  files:
    /usr/local/cuda-13.0/compat/libcuda.so.580.95.05: {elf: {soname: libcuda.so.1}, links: [libcuda.so.1]}
  fault: {files: {/etc/ld.so.conf.d/00-compat.conf: /usr/local/cuda-13.0/compat}}
  finds: compat-libcuda
  says: [error 804, found through ld.so.cache]

compat-older-than-the-driver:
  from: [container]
  files:
    /usr/local/cuda-12.2/compat/libcuda.so.535.104.05: {elf: {soname: libcuda.so.1}, links: [libcuda.so.1]}
  fault: {env: {LD_LIBRARY_PATH: /usr/local/cuda-12.2/compat}}
  finds: compat-libcuda
  says: [error 803]

conda-curand-needs-glibc227:
  source: https://github.com/pytorch/pytorch/issues/150724
  from: [server, torch-from-conda]
  with: {cpu_library: {needs: [libcurand.so.10]}}
  files:
    <prefix>/lib/libcurand.so.10: {elf: {uses: {libm.so.6: [expf@GLIBC_2.27]}}}
    <lib>/libm.so.6: {elf: {defines: [sin@GLIBC_2.2.5, expf@GLIBC_2.27]}}
  fault:
    with: {glibc: "2.17"}
    files: {<lib>/libm.so.6: {elf: {defines: [sin@GLIBC_2.2.5]}}}
  finds: glibc-too-old
  says: [needs glibc 2.27, has 2.17, libcurand.so.10]

jax-first-loads-system-libstdcxx:
  source: https://github.com/jax-ml/jax/issues/9218
  from: [server, conda, jaxlib, jax-plugin]
  with: {extension: {needs: [libstdc++.so.6], runpath: $ORIGIN}}
  files:
    <lib>/libstdc++.so.6: {elf: {defines: [old@GLIBCXX_3.4.25]}}
    <prefix>/lib/libstdc++.so.6: {elf: {defines: [old@GLIBCXX_3.4.25, new@GLIBCXX_3.4.26]}}
    <site>/scipy/linalg/_matfuncs.so:
      elf: {uses: {libstdc++.so.6: [new@GLIBCXX_3.4.26]}, rpath: $ORIGIN/../../../..}
  fault: {}
  repair: {env: {LD_PRELOAD: <prefix>/lib/libstdc++.so.6}}
  finds: libstdcxx-too-old
  says: [GLIBCXX_3.4.26, scipy, export LD_PRELOAD=]

glibc241-execstack-libtorch:
  source: https://github.com/conda-forge/pytorch-cpu-feedstock/issues/350
  from: [server, torch-from-conda]
  with: {cpu_library: {execstack: "yes"}, glibc: "2.40"}
  fault: {with: {glibc: "2.41"}}
  finds: execstack-refused
  says: [libtorch_cpu.so, patchelf --clear-execstack]

conda-mkl-20241-drops-symbol:
  source: https://github.com/agentmorris/MegaDetector/issues/127
  from: [server, torch-from-conda]
  with: {cpu_library: {uses: {libmkl_intel_thread.so.2: [iJIT_NotifyEvent]}}, mkl: 2024.0.0, mkl_has: [iJIT_NotifyEvent]}
  files:
    <prefix>/conda-meta/mkl-<mkl>-ha957f24_49657.json: "{}"
    <prefix>/lib/libmkl_intel_thread.so.2: {elf: {defines: <mkl_has>}}
  fault: {with: {mkl: 2024.1.0, mkl_has: []}}
  finds: mkl-abi
  says: [iJIT_NotifyEvent, mkl is 2024.1.0, "mkl<2024.1"]

tf-conda-libdevice-layout:
  source: https://github.com/tensorflow/tensorflow/issues/58681
  from: [server, conda, tensorflow-2, toolkit-11, system-cudnn]
  with: {tf: 2.11.0, tf_cuda: "11.2", tf_cudnn: "8", cuda: "11.8", has_cudnn: 8.1.0}
  remove: [/usr/local/cuda-11.8/nvvm, /usr/local/cuda-11.8/bin]
  fault: {files: {<prefix>/lib/libdevice.10.bc: ""}}
  repair:
    files: {<prefix>/nvvm/libdevice/libdevice.10.bc: ""}
    env: {XLA_FLAGS: --xla_gpu_cuda_data_dir=<prefix>}
  finds: libdevice-missing
  says: [export XLA_FLAGS=, --xla_gpu_cuda_data_dir=/home/user/conda/envs/ml]

jax-finds-ptxas-8:
  source: https://github.com/jax-ml/jax/issues/6799
  from: [server, venv, jaxlib, toolkit-11, system-cudnn]
  with: {pci: 1db1, jaxlib: 0.1.67+cuda111, cuda: "11.1", has_cudnn: 8.1.0}
  files: {/opt/old/bin/ptxas: {elf: {strings: ["Cuda compilation tools, release 8.0, V8.0.61"]}}}
  fault: {env: {PATH: /opt/old/bin:/usr/local/cuda/bin:/usr/bin}}
  finds: ptxas-too-old
  says: [/opt/old/bin/ptxas is of CUDA 8.0]

system-cudnn-cut-short:
  from: [server, tensorflow-1, old-toolkit]
  with: {pci: 102d, driver: "375.66", cuda: "8.0", cudnn_link: "6"}
  env: {LD_LIBRARY_PATH: /usr/local/cuda/lib64}
  fault: {files: {/usr/local/cuda-8.0/lib64/libcudnn.so.6.0.21: {text: <html>, links: [libcudnn.so.6]}}}
  finds: library-damaged
  says: [not an ELF file]

nccl-wheel-too-old:
  from: [server, torch]
  fault: {with: {nccl: 2.14.3, nccl_has: [ncclAllReduce]}}
  finds: symbol-missing
  says: [ncclMemFree, --upgrade nvidia-nccl-cu12]

library-link-goes-round:
  from: [server, tensorflow-1, old-toolkit]
  with: {pci: 102d, driver: "375.66", cuda: "8.0", cudnn_link: "6"}
  fault: {files: {/usr/local/cuda-8.0/lib64/libcublas.so.8.0: {link: libcublas.so.8.0}}}
  finds: library-missing
  says: [libcublas.so.8.0]
