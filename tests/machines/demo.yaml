# What scripts/demo-doctor shows. It has no device code, so that it can be built without nvcc.

two-k80-server:
  from: [server, {gpu: {slot: "02", minor: "1"}}, tensorflow-1, old-toolkit]
  with: {pci: 102d, release: "16.04", driver: "375.66", cuda: "8.0", cudnn_link: "6", code: []}
  fault:
    with: {has_cudnn: 5.1.10, cudnn_link: "5"}
    remove: [/etc/ld.so.conf.d/cuda.conf]
    append: {/home/user/.bashrc: "export LD_LIBRARY_PATH=/usr/local/cuda/lib64\n"}
  finds: soname-version-mismatch
  also: [library-not-on-loader-path]
