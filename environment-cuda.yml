# What builds the CUDA back end, beside environment.yml. scripts/build-cuda creates it on first use.
name: tare-cuda
channels:
  - conda-forge
dependencies:
  - cuda-version=13.1
  - cuda-nvcc-impl=13.1
  - cuda-cudart-static=13.1
  - cuda-cccl_linux-64=13.1
  - libcublas-dev=13.2
  - libcusolver-dev=12.0
  - libnvjitlink=13.1
