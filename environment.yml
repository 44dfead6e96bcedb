# Everything that builds, tests and lints tare. `./tare` creates it on first use, from the list of dependencies.
name: tare
channels:
  - conda-forge
dependencies:
  # Build
  - cxx-compiler=2.0
  - gxx=15.3
  - cmake=4.4
  - ninja=1.13
  - pkg-config=0.29
  - ccache=4.14
  # Libraries
  - onednn=3.13.*=omp*
  - openblas=0.3.34=openmp*
  - libhwy=1.4
  - nlohmann_json=3.12
  - cli11=2.7
  - fmt=12.1
  - pcre2=10.47
  - libutf8proc=2.11
  - libsentencepiece=0.2.1
  - libcurl=8.23
  - cpr=1.14
  - inja=3.5
  - simdutf=8.2
  - yaml-cpp=0.8
  - tomlplusplus=3.3
  - libarchive=3.8=lgpl*
  - xxhash=0.8
  - onnxruntime-cpp=1.24.2=*cpu
  - libonnx=1.22
  - libprotobuf=7.35
  - libjpeg-turbo=3
  - libpng=1.6
  - zlib=1.3
  - openmpi=5.0
  # The Python helper, for chat templates and tables
  - jinja2=3.1
  - pyarrow-core=25.0
  - libparquet=25.0
  # The Python package
  - nanobind=2.12
  - scikit-build-core=1.1
  - patchelf=0.19
  # Tests and linters
  - gtest=1.17
  - gmock=1.17
  - clang-tools=22.1
  - clang-22=22.1
  - compiler-rt=22.1
  - python=3.12
  - uv=0.12
  - ruff=0.16
  - mypy=1.20
  - shellcheck=0.11
