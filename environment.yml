# Everything that building and running chorus needs. scripts/run installs it into .conda/.
channels:
  - conda-forge
dependencies:
  - gxx=14.3.0
  - cmake=4.2.3
  - ninja=1.13.2
  - ccache=4.13.6
  - pkg-config=0.29.2
  - openmpi=5.0.10
  - libabseil=20260107.1
  - libhwy=1.3.0
  - cli11=2.6.2
  - nlohmann_json=3.12.0
  - libutf8proc=2.11.3
  - pcre2=10.47
  - libcurl=8.21.0
  - openssl=3.6.5
  - zeromq=4.3.5
  - cppzmq=4.11.0
  - libprotobuf=6.33.5
  - yaml-cpp=0.8.0
  # Asio and Beast, for the HTTP server.
  - libboost-headers=1.91.0
  - xxhash=0.8.3
  - libarrow=24.0.0
  - libparquet=24.0.0
  - zlib=1.3.2
  # The other build links LZO, which is under the GPL.
  - libarchive=3.8.7=lgpl*
  - libiconv=1.18
  - zstd=1.5.7
  - libsentencepiece=0.2.1
  - gtest=1.17.0
  - gmock=1.17.0
