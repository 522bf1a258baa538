# The references that tests and benchmarks compare with, and the linters. Installed into .conda-dev/.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu=2.13.0
  - numpy=2.5.4
  - jinja2=3.1.6
  - clang-format=22.1.0
  - clang-tools=22.1.0
  # For the built-in headers that clang-tidy needs.
  - clang-22=22.1.0
  - shellcheck=0.11.0
  # To read the kernels' machine code, and to check the emulator's fragment layouts against CuTe.
  - cuda-cuobjdump=13.0.85
  - cuda-nvdisasm=13.0.85
  - cutlass=4.3.5
  - pip
  - pip:
      - accelerate==1.16.0
      - aiofiles==25.1.0
      - aiohttp==3.14.5
      - aiosqlite==0.22.1
      - compressed-tensors==0.21.0
      - datasets==5.2.0
      - datatrove==0.10.1
      - gguf==0.19.0
      - httpx==0.29.0
      - huggingface_hub==2.8.0
      - jsonschema==4.26.0
      - lm-eval==0.4.13
      - mypy==2.5.0
      - openai==3.76.1
      - orjson==3.13.0
      - prometheus-client==0.27.0
      - psutil==7.2.2
      - pyarrow==27.0.0
      - pytest==9.2.0
      - pytest-xdist==3.9.0
      - ruff==0.17.8
      - safetensors==0.8.0
      - scipy==1.18.1
      - sentencepiece==0.2.1
      - tenacity==9.2.1
      - tokenizers==0.23.3
      - transformers==5.27.1
      - trl==1.20.0
