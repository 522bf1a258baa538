# pip, to download what is packaged only on PyPI.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  # The build back end of XGrammar's sdist, which pip runs even to download it.
  - scikit-build-core=1.1.1
  - setuptools-scm=10.3.4
