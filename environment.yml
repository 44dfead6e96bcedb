# Everything that builds, tests and lints tare. `./tare` creates it on first use.
name: tare
channels:
  - conda-forge
dependencies:
  # Build
  - cxx-compiler
  - gxx=15.3
  - cmake=4.4
  - ninja
  - pkg-config
  - ccache
  # Libraries
  - onednn=3.13.*=omp*
  - libhwy=1.4
  - nlohmann_json=3.12
  - cli11=2.7
  - fmt=12.1
  - pcre2=10.47
  - libutf8proc=2.11
  - libcurl=8
  # Tests and linters
  - gtest=1.17
  - gmock=1.17
  - clang-tools=22
  - clang-22
  - python=3.12
  - uv
  - ruff
  - mypy
