# shellcheck shell=bash
# Sourced by ./tare and the other scripts, by its absolute path: installs the tools and builds with them.
# Sourcing it starts no process, since ./tare does so on every run.

root=${BASH_SOURCE[0]%/scripts/*}
cache=${TARE_CACHE:-${XDG_CACHE_HOME:-~/.cache}/tare}
[[ $cache == /* ]] || cache=$PWD/$cache

note() { echo "tare: $1" >&2; }

# fail CAUSE REMEDY. Exit code 3 says that the machine or the network failed, as it does in the program.
fail() {
  printf 'error: %s\n  fix: %s\n' "$1" "$2" >&2
  exit 3
}

digest() { cat -- "$@" | sha256sum | cut -c1-12; }

# lock FILE: held until the calling subshell and all that it started have ended, however they end.
lock() {
  { mkdir -p "${1%/*}" && exec {held}>>"$1"; } ||
    fail "cannot write to ${1%/*}" "the checkout and the cache (set by TARE_CACHE) must be writable"
  flock --nonblock "$held" && return
  note "waiting for another run, which holds $1"
  flock "$held" || fail "cannot lock $1" "install util-linux's flock, and use a file system that has locks"
}

is_complete() { [[ -f $1/.complete ]]; }

# install_once FOLDER COMMAND...: has the command fill the folder, unless it has already done so to the end.
install_once() (
  folder=$1
  if is_complete "$folder"; then return; fi
  lock "$cache/install.lock"
  if is_complete "$folder"; then return; fi
  note "installing into $folder (first use only)"
  rm -rf "$folder"
  "${@:2}" </dev/null >&2 ||
    fail "could not install $folder" "see the messages above; check the network and the disk's space, then run again"
  touch "$folder/.complete"
)

fetch_micromamba() {
  PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 \
    python3 -m pip install --quiet --only-binary :all: --target "$1/rattler" py-rattler==0.30.0 ||
    fail "found none of micromamba, mamba and conda, and pip could not fetch one" \
      "put one of them on PATH, or Python 3.10 or later with pip; check the network"
  PYTHONPATH=$1/rattler python3 "$root/scripts/fetch_micromamba.py" "$1"
}

# The three clients read an environment's file in different ways, but take the same command line.
create_environment() {
  local packages
  mapfile -t packages < <(sed -n '/^dependencies:/,$s/^  - \([^ ]*\).*/\1/p' "$2")
  CONDA_PKGS_DIRS=$cache/packages "$1" create --yes --quiet --prefix "$3" --override-channels \
    --channel conda-forge "${packages[@]}"
}

# install_packages FILE FOLDER
install_packages() {
  local client
  [[ $cache != *[[:space:]:]* ]] ||
    fail "conda-forge's compiler cannot run from $cache" "set TARE_CACHE to a folder with no space or colon in its path"
  if ! client=$(type -P micromamba || type -P mamba || type -P conda); then
    install_once "$cache/micromamba" fetch_micromamba "$cache/micromamba"
    client=$cache/micromamba/conda/bin/micromamba
  fi
  install_once "$2" create_environment "$client" "$1" "$2"
}

# Puts the tools of environment.yml first on PATH, and drops the settings that would mix other compilers, libraries or
# Python packages in with them.
activate() {
  tools=$cache/tools-$(digest "$root/environment.yml")
  is_complete "$tools" || install_packages "$root/environment.yml" "$tools"
  unset CC CFLAGS CPPFLAGS CXXFLAGS LDFLAGS CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_LIBRARY_PATH \
    LD_RUN_PATH COMPILER_PATH GCC_EXEC_PREFIX PKG_CONFIG_PATH PYTHONHOME PYTHONPATH VIRTUAL_ENV CONDA_BUILD_SYSROOT \
    CMAKE_{PREFIX,INCLUDE,LIBRARY}_PATH CMAKE_TOOLCHAIN_FILE
  export CONDA_PREFIX=$tools PATH=$tools/bin:$PATH CXX=$tools/bin/$HOSTTYPE-conda-linux-gnu-g++
  # With paths taken relative to the checkout, clones share their compiled objects.
  export CCACHE_DIR=$cache/ccache CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
}

# configure PRESET. CMake remembers paths, so it starts afresh if the tools or the checkout have moved.
configure() (
  record=$root/build/$1/configured-for
  lock "$root/build/$1/build.lock"
  if [[ -f $record && $(<"$record") == "$tools $root" ]]; then fresh=(); else fresh=(--fresh); fi
  rm -f "$record"
  cmake -S "$root" --preset "$1" "${fresh[@]}" >/dev/null ||
    fail "CMake could not configure the build" "see the messages above; or remove $root/build and $tools, and run again"
  echo "$tools $root" >"$record"
)

# build PRESET [OPTION OF cmake --build]...
build() (
  configure "$1"
  lock "$root/build/$1/build.lock"
  cmake --build "$root/build/$1" "${@:2}" ||
    fail "the build failed" "mend the error above; if memory ran out, set CMAKE_BUILD_PARALLEL_LEVEL=1"
)

create_python() {
  # uv links files from its cache, so the environments share what they have in common.
  export UV_CACHE_DIR=$cache/uv
  uv venv --quiet --python "$tools/bin/python" "$1" &&
    uv pip install --quiet --python "$1/bin/python" --requirements "$2.txt" --constraints "$2.lock" || return
  [[ ! -f $2.alone ]] || uv pip install --quiet --python "$1/bin/python" --no-deps --requirements "$2.alone"
}

# Prints the folder that has llama.cpp and Ollama, which the oracle tests and bench/ run.
gguf_engines() {
  local list=$root/tests/oracles/gguf-engines.yml folder
  folder=$cache/gguf-engines-$(digest "$list")
  is_complete "$folder" || install_packages "$list" "$folder"
  echo "$folder"
}

# python_with NAME: prints the path of a Python that has tests/oracles/NAME.txt installed, and any NAME.alone.
python_with() {
  local list=$root/tests/oracles/$1 folder
  folder=$cache/$1-$(digest "$list".* "$root/environment.yml")
  install_once "$folder" create_python "$folder" "$list" && echo "$folder/bin/python"
}
