# A RAPIDS environment for a CUDA 13 driver. From the checkout: conda env create -f environment.yml
name: gpusel
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      - .[rapids13]
