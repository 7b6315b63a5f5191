# From a clone: conda env create -f environment.yml. For a GPU, add cupy>=14 to the list.
name: gpudep
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - anndata>=0.11
  - array-api-compat>=1.12
  - distributed>=2024.12
  - h5py>=3.11
  - matplotlib-base>=3.9
  - numba>=0.61
  - numpy>=2.1
  - pandas>=2.2.3
  - psutil>=6.0
  - pyarrow>=17
  - scipy>=1.14.1
  - threadpoolctl>=3.5
  - tqdm>=4.66
  - xlsxwriter>=3.2
  - pip
  - pip:
      - .[all]
