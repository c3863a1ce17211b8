# Builds of frameworks that do not suit the GPU, the driver, the CPU or their neighbours.

torch21-cu121-on-470:
  source: https://github.com/pytorch/pytorch/issues/112553
  from: [server, torch]
  with: {pci: 1eb8, torch: 2.1.0, torch_cuda: "12.1"}
  fault: {with: {driver: 470.182.03}}
  finds: driver-too-old
  says: [525.60.13, --torch-backend cu118]

cuda92-image-needs-396:
  source: https://github.com/Leinao/LeinaoPAI/pull/20
  from: [container, toolkit-in-use]
  with: {pci: 1db1, driver: "384.111", cuda: "9.0", cudart: <cuda>}
  fault: {with: {cuda: "9.2"}}
  finds: driver-too-old
  says: ["396.26"]

torch-asked-about-on-an-old-driver:
  from: [server]
  args: [--stack, torch==2.11.0]
  fault: {with: {driver: 550.90.07}}
  finds: driver-too-old
  says: [CUDA 13.0]

kaggle-p100-cu128:
  source: https://github.com/Kaggle/kaggle-cli/issues/1151
  from: [server, torch]
  with: {pci: 15f8, torch: 2.8.0, torch_cuda: "12.6"}
  fault: {with: {torch_cuda: "12.8", code: [sm_70, sm_75, sm_80, sm_86, sm_90, sm_100, sm_120]}}
  finds: gpu-too-old-for-build
  says: [capability 6.0, sm_70 sm_75, --torch-backend cu126]

uv-auto-backend-1080ti:
  source: https://github.com/astral-sh/uv/issues/14742
  from: [server, torch]
  with: {pci: 1b06, driver: 570.133.07, torch: 2.7.1, torch_cuda: "12.6"}
  fault: {with: {torch_cuda: "12.8", code: [sm_75, sm_80, sm_86, sm_90, sm_100, sm_120, compute_120]}}
  finds: gpu-too-old-for-build
  says: [capability 6.1, compute_120, cu126]

k40-torch131-k80-fine:
  source: https://github.com/pytorch/pytorch/issues/31319
  from: [server, {gpu: {slot: "02", minor: "1", pci: "1024"}}, torch-self-contained]
  with: {pci: 102d, driver: 418.87.01, torch: 1.3.1, torch_cuda: "10.1.243", code: [sm_37, sm_50, sm_60]}
  env: {CUDA_DEVICE_ORDER: PCI_BUS_ID}
  fault: {}
  repair: {env: {CUDA_VISIBLE_DEVICES: "0"}}
  finds: gpu-too-old-for-build
  says: [capability 3.5, CUDA_VISIBLE_DEVICES=0]

rtx5080-tensorflow-ptx-jit:
  source: https://github.com/tensorflow/tensorflow/issues/97387
  from: [server, open-module, tensorflow-and-cuda]
  with: {tf: 2.21.0, cudnn: 9.8.0.87}
  fault: {with: {pci: 2c02}}
  finds: gpu-too-new-for-build
  says: [capability 12.0, compute_90]

rtx3090-on-pre-cuda11:
  source: https://github.com/yanx27/Pointnet_Pointnet2_pytorch/issues/229
  from: [server, torch-self-contained]
  with: {pci: "2204", torch: 1.8.1, torch_cuda: "11.1", code: [sm_37, sm_75, sm_86]}
  fault: {with: {torch_cuda: "10.2", code: [sm_37, sm_75, compute_37]}}
  finds: gpu-too-new-for-build
  says: [CUDA 10.2 covers 3.0 to 7.5]

v100-with-a-cuda8-build:
  from: [server, tensorflow-1, old-toolkit]
  with: {pci: 102d, driver: "384.111", cuda: "8.0", cudnn_link: "6"}
  fault: {with: {pci: 1db1}}
  finds: gpu-too-new-for-build
  says: [V100, CUDA 8.0 covers]

hopper-only-code-on-blackwell:
  from: [server, open-module, torch]
  with: {pci: "2330", torch_cuda: "12.8", code: [sm_90a, compute_90a]}
  fault: {with: {pci: "2901"}}
  finds: gpu-too-new-for-build

only-ptx-fits:
  from: [server, torch]
  fault: {with: {code: [sm_75, compute_75]}}
  finds: gpu-too-new-for-build
  severity: warning

cudnn914-on-pascal:
  source: https://github.com/immich-app/immich/pull/23110
  from: [container, system-cudnn]
  with: {pci: 1b80, cudnn_link: "9", has_cudnn: 9.10.2}
  fault: {with: {has_cudnn: 9.14.0}}
  finds: cudnn-dropped-gpu
  says: [install cuDNN 9.10]

cudnn-wheel-drops-the-v100:
  from: [server, tensorflow-and-cuda]
  with: {pci: 1db1}
  fault: {with: {cudnn: 9.14.0.64}}
  finds: cudnn-dropped-gpu
  says: [nvidia-cudnn-cu12==9.10.*]

nccl-cu11-over-cu12:
  source: https://github.com/rwth-i6/returnn/issues/1802
  from: [server, torch]
  fault: {from: [{nccl-wheel: {cu: "11", nccl: 2.14.3, nccl_has: [ncclAllReduce]}}]}
  finds: wheel-overwrite
  says: [uninstall --yes nvidia-nccl-cu11 nvidia-nccl-cu12, nvidia-nccl-cu12==2.27.3]

tf-cpu-replaces-tf-gpu:
  source: https://github.com/openai/baselines/issues/146
  from: [server, tensorflow-1, old-toolkit]
  with: {pci: 102d, driver: "375.66", cuda: "8.0", cudnn_link: "6"}
  fault:
    from:
      - wheel: {name: tensorflow, version: 1.3.0, holds: {tensorflow/python/_pywrap_tensorflow_internal.so: {elf: {}}}}
  finds: wheel-overwrite
  says: [now that of tensorflow, tensorflow-gpu==1.3.0]

cudnn-dist-info-without-files:
  source: https://github.com/sgl-project/sglang/pull/22719
  from: [server, torch]
  with: {torch: 2.9.1+cu129, torch_cuda: "12.9", cudnn: 9.10.2.21}
  fault: {remove: [<site>/nvidia/cudnn]}
  finds: wheel-files-missing
  says: [--force-reinstall --no-deps, nvidia-cudnn-cu12==9.10.2.21]

wheel-library-left-empty:
  from: [server, torch]
  fault: {files: {<site>/nvidia/nccl/lib/libnccl.so.2: ""}}
  finds: wheel-files-missing
  says: [it is empty]

conda-resolved-cpuonly-torch:
  source: https://github.com/pytorch/pytorch/issues/32369
  from: [server, torch-from-conda]
  with: {pci: 1eb8, torch: 1.4.0, build: py3.7_cuda10.1.243_cudnn7.6.3_0, torch_cuda: "'10.1'"}
  fault: {with: {build: py3.7_cpu_0, torch_cuda: None}}
  finds: cpu-only-build
  says: [cuda = None]

jax-without-its-plugin:
  from: [server, venv, jaxlib]
  fault: {}
  repair: {from: [jax-plugin]}
  finds: cpu-only-build
  says: ["jax[cuda13]"]

jax-plugin-of-another-release:
  from: [server, venv, jaxlib, jax-plugin]
  with: {jaxlib: 0.5.3}
  fault: {with: {plugin: 0.4.35}}
  finds: companion-package
  says: [jax-cuda12-plugin==0.5.3]

torchvision-of-another-release:
  from: [server, torch, {wheel: {name: torchvision, version: 0.20.1, requires: [torch (==<goes_with>)]}}]
  with: {goes_with: 2.5.1}
  fault: {with: {goes_with: 2.4.0}}
  finds: companion-package
  says: [built for torch 2.4.0]

torchvision-for-another-cuda:
  from: [server, torch, {wheel: {name: torchvision, version: 0.20.1+<for>}}]
  with: {for: cu124}
  fault: {with: {for: cu118}}
  finds: companion-package
  says: [CUDA 11.8]

torch-known-by-its-version-file-alone:
  from: [server, venv]
  with: {pci: 15f8, for: "12.6"}
  files: {<site>/torch/version.py: "__version__ = '2.7.1'\ncuda = '<for>'\n"}
  fault: {with: {for: "12.8"}}
  finds: gpu-too-old-for-build

chainer-without-cupy:
  source: https://github.com/yusuketomoto/chainer-fast-neuralstyle/issues/99
  from: [server, venv, {wheel: {name: chainer, version: 2.0.2}}]
  fault: {}
  repair: {from: [{wheel: {name: cupy, version: 1.0.2}}]}
  finds: companion-package
  says: [pip install cupy]

theano-without-pygpu:
  from: [server, venv, toolkit-in-use, {wheel: {name: Theano, version: 1.0.5}}]
  files: {/home/user/.theanorc: "[global]\nfloatX = float32\ndevice = cuda0\n"}
  fault: {}
  repair: {from: [{wheel: {name: pygpu, version: 0.7.6}}]}
  finds: companion-package
  says: [pygpu]

theanorc-names-the-cpu:
  from: [server, venv, toolkit-in-use, {wheel: {name: Theano, version: 0.9.0}}]
  files: {/home/user/.theanorc: "[global]\ndevice = cpu\n"}
  fault: {}
  repair: {env: {THEANO_FLAGS: "floatX=float32,device=gpu"}}
  finds: framework-set-to-cpu
  severity: warning
  says: [.theanorc]

numpy2-under-numpy1-torch:
  source: https://github.com/pyg-team/pytorch-frame/pull/525
  from: [server, torch, {wheel: {name: numpy, version: <numpy>}}]
  with: {torch: 2.2.2, numpy: 1.26.4}
  fault: {with: {numpy: 2.0.2}}
  finds: numpy-abi
  says: [numpy==1.*]

tf16-needs-avx:
  source: https://github.com/tensorflow/tensorflow/issues/19104
  from: [server, tensorflow-1, old-toolkit]
  with: {pci: 1b80, tf: 1.6.0, tf_cuda: "9.0", tf_cudnn: "7", cuda: "9.0", has_cudnn: 7.0.5, cudnn_link: "7"}
  fault: {with: {cpu_flags: fpu sse sse2 ssse3 sse4_1 sse4_2}}
  finds: cpu-lacks-avx

avx2-left-unused:
  from: [server, tensorflow-and-cuda]
  fault: {}
  repair: {with: {cpu_flags: fpu sse sse2 avx}}
  finds: cpu-features-unused
  severity: info

# Healthy machines that other checkers call broken.

sm86-code-on-an-sm89-card:
  from: [server, torch]
  with: {code: [sm_80, sm_86]}

cuda128-wheels-on-a-122-driver:
  from: [server, torch]
  with: {driver: 535.104.05, torch: 2.8.0, torch_cuda: "12.8"}

torch-wheels-beside-a-newer-toolkit:
  from: [server, torch, toolkit-in-use]
  with: {driver: 550.90.07, cuda: "13.0", cudart: "13"}
  env: {LD_LIBRARY_PATH: /usr/local/cuda/lib64}

forward-compatibility-on-a-data-centre-card:
  from: [container, torch]
  with: {pci: 20b0, driver: 470.182.03}
  files:
    /usr/local/cuda-12.4/compat/libcuda.so.550.90.07: {elf: {soname: libcuda.so.1}, links: [libcuda.so.1]}
  env: {LD_LIBRARY_PATH: /usr/local/cuda-12.4/compat}

jax-from-wheels:
  from: [server, venv, jaxlib, jax-plugin]

tensorflow-on-a-laptop-with-no-gpu:
  from: [ubuntu, venv, tensorflow-2]
  verdict: cpu
