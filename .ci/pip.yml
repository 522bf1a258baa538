# pip, to download what is packaged only on PyPI.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
