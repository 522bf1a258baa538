# shellcheck shell=bash
# What the scripts share: the conda environments and the build. Source it; it changes neither the
# working directory nor PATH.

set -euo pipefail

ROOT=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
TOOLS=$ROOT/.tools

# conda's compiler cannot link from a path with a space. Such a checkout keeps its environments in
# the user's cache, and gets links to them.
ENV_PARENT=$ROOT
if [[ $ROOT == *[[:space:]]* ]]; then
  ENV_PARENT=${XDG_CACHE_HOME:-$HOME/.cache}/chorus/$(sha256sum <<<"$ROOT" | cut -c 1-12)
fi
BUILD_ENV=$ENV_PARENT/.conda
DEV_ENV=$ENV_PARENT/.conda-dev
CUDA_ENV=$ENV_PARENT/.tools/cuda
PIP_ENV=$ENV_PARENT/.tools/pip
FLASHINFER=$TOOLS/flashinfer
XGRAMMAR=$TOOLS/xgrammar

MICROMAMBA_RELEASE=https://github.com/mamba-org/micromamba-releases/releases/latest/download

# Packages in ~/.local would hide the pinned ones.
export PYTHONNOUSERSITE=1
# So that build folders and clones share the compiler's cache.
export CCACHE_BASEDIR=$ROOT CCACHE_NOHASHDIR=true

say() {
  echo "chorus: $*" >&2
}

die() {
  say "$@"
  exit 1
}

# exclusively COMMAND...: runs one step of the setup, while any other script waits (mpirun starts
# several at once). The step leaves standard input and output to the program that runs after it.
exclusively() {
  command -v flock >/dev/null || die "flock is missing; install util-linux"
  mkdir -p "$TOOLS"
  (
    if ! flock --wait 5 9; then
      say "waiting for another setup or build in $ROOT"
      flock 9
    fi
    cd "$ROOT"
    # Closing the lock for the step keeps a daemon that it starts from holding it.
    "$@" 9>&-
  ) 9>>"$TOOLS/setup.lock" </dev/null >&2
}

download_micromamba() {
  local platform draft=$TOOLS/micromamba.part
  case "$(uname -s) $(uname -m)" in
    "Linux x86_64") platform=linux-64 ;;
    "Linux aarch64") platform=linux-aarch64 ;;
    *) die "chorus builds on Linux, on x86-64 or aarch64; this is $(uname -sm)" ;;
  esac
  local url=$MICROMAMBA_RELEASE/micromamba-$platform
  local advice="put micromamba, mamba or conda on PATH"
  say "downloading $url"
  if command -v curl >/dev/null; then
    curl --fail --silent --show-error --location --retry 3 --output "$draft" "$url"
  elif command -v wget >/dev/null; then
    wget --no-verbose --tries 4 --output-document "$draft" "$url"
  else
    die "neither curl nor wget is installed; install one, or $advice"
  fi || die "cannot download micromamba; $advice"
  chmod +x "$draft"
  "$draft" --version >/dev/null || die "the downloaded micromamba does not run; $advice"
  mv "$draft" "$TOOLS/micromamba"
}

# Sets CONDA to a program that can create environments.
find_conda() {
  local name
  for name in micromamba mamba conda; do
    if CONDA=$(type -P "$name"); then return; fi
  done
  CONDA=$TOOLS/micromamba
  export MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$TOOLS/mamba}
  [[ -x $CONDA ]] || download_micromamba
}

# environment_stamp PREFIX YML: what a finished environment holds in .chorus-stamp. The stamp has
# the path, because a conda environment stops working when it is moved.
environment_stamp() {
  readlink -m "$1"
  grep -Ev '^\s*(#|$)' "$2"
}

# has_stamp FILE STAMP
has_stamp() {
  [[ -f $1 && $(<"$1") == "$2" ]]
}

# create_environment PREFIX YML, unless it is up to date.
create_environment() {
  local prefix=$1 yml=$2
  if has_stamp "$prefix/.chorus-stamp" "$(environment_stamp "$prefix" "$yml")"; then return; fi
  [[ $prefix != *[[:space:]]* ]] || die "set XDG_CACHE_HOME to a folder with no space in its path"
  find_conda
  say "installing ${yml#"$ROOT"/} into $prefix; this takes a few minutes"
  # The stamp goes first and comes last, so that an interrupted run is noticed.
  [[ -L $prefix ]] || rm -f "$prefix/.chorus-stamp"
  rm -rf "$prefix"
  mkdir -p "$(dirname "$prefix")"
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$CONDA" env create --prefix "$prefix" --file "$yml" ||
    die "cannot install $yml; run the same command again to retry"
  if [[ $ENV_PARENT != "$ROOT" ]]; then
    local link=$ROOT/${prefix#"$ENV_PARENT"/}
    rm -rf "$link"
    ln -s "$prefix" "$link"
  fi
  environment_stamp "$prefix" "$yml" >"$prefix/.chorus-stamp"
}

# Call it only through exclusively, whose subshell ends these exports.
use_toolchain() {
  create_environment "$BUILD_ENV" "$ROOT/environment.yml"
  export PATH=$BUILD_ENV/bin:$PATH CMAKE_PREFIX_PATH=$BUILD_ENV CXX=$BUILD_ENV/bin/g++
  # The machine's own toolkit comes first. Ours is installed on request, and then stays in use.
  if ! find_nvcc >/dev/null && [[ ${CHORUS_CUDA:-} == ON || -f $CUDA_ENV/.chorus-stamp ]]; then
    create_environment "$CUDA_ENV" "$ROOT/.ci/cuda.yml"
    export PATH=$PATH:$CUDA_ENV/bin NCCL_ROOT=$CUDA_ENV
  fi
}

# The vendor kernels take minutes to compile, so they are built only for a GPU or on request. Once
# fetched, they stay in use.
wants_vendor_kernels() {
  [[ ${CHORUS_CUDA:-} != OFF ]] && find_nvcc >/dev/null &&
    [[ ${CHORUS_CUDA:-} == ON || -e /dev/nvidiactl || -e /dev/dxg || -d $FLASHINFER ]]
}

# Unpacks the headers and licences of FlashInfer's wheel, unless they are up to date.
fetch_flashinfer() {
  local pin=$ROOT/runtime/cuda/vendor/requirements.txt draft=$FLASHINFER.part
  if has_stamp "$FLASHINFER/.chorus-stamp" "$(<"$pin")"; then return; fi
  create_environment "$PIP_ENV" "$ROOT/.ci/pip.yml"
  say "downloading FlashInfer's headers (110 MB) into $FLASHINFER"
  rm -rf "$draft"
  "$PIP_ENV/bin/python" -m pip download --quiet --no-deps --only-binary :all: --require-hashes \
    --requirement "$pin" --dest "$draft" ||
    die "cannot download ${pin#"$ROOT"/}; run the same command again to retry"
  (
    cd "$draft" &&
      cmake -E tar xf ./*.whl flashinfer/data/{include,cccl,cutlass/include} '*.dist-info/licenses' &&
      mv ./*.dist-info/licenses flashinfer/data/
  ) || die "cannot unpack FlashInfer's wheel in $draft"
  cp "$pin" "$draft/flashinfer/data/.chorus-stamp"
  rm -rf "$FLASHINFER"
  mv "$draft/flashinfer/data" "$FLASHINFER"
  rm -rf "$draft"
}

# Unpacks XGrammar's sources where CMake looks for them, unless they are up to date.
fetch_xgrammar() {
  local pin=$ROOT/text/grammar/xgrammar/requirements.txt draft=$XGRAMMAR.part
  if has_stamp "$XGRAMMAR/.chorus-stamp" "$(<"$pin")"; then return; fi
  create_environment "$PIP_ENV" "$ROOT/.ci/pip.yml"
  say "downloading XGrammar's sources (3 MB) into $XGRAMMAR"
  rm -rf "$draft"
  # pip asks an sdist's build back end for its name and version. Ours is pinned in .ci/pip.yml.
  "$PIP_ENV/bin/python" -m pip download --quiet --no-deps --no-binary :all: --no-build-isolation \
    --require-hashes --requirement "$pin" --dest "$draft" ||
    die "cannot download ${pin#"$ROOT"/}; run the same command again to retry"
  # With today's dates, or Ninja would keep the objects of an earlier release.
  (cd "$draft" && cmake -E tar xf ./*.tar.gz --touch && mv xgrammar-*/ sources) ||
    die "cannot unpack XGrammar's sources in $draft"
  cp "$pin" "$draft/sources/.chorus-stamp"
  rm -rf "$XGRAMMAR"
  mv "$draft/sources" "$XGRAMMAR"
  rm -rf "$draft"
}

# Prints the path of the nvcc that CMake would take.
find_nvcc() {
  type -P "${CUDACXX:-nvcc}" || type -P "${CUDA_PATH:-/nonexistent}/bin/nvcc"
}

# Changes when a toolkit is installed, removed or upgraded.
toolkit_stamp() {
  local nvcc
  if nvcc=$(find_nvcc); then
    stat --dereference --format '%s %Y' "$nvcc"
    readlink -f "$nvcc"
  fi
  echo "${NCCL_ROOT:-} ${NCCL_HOME:-}"
}

# configure_preset PRESET. Ninja notices edits to the CMake files; this notices everything else.
configure_preset() {
  local preset=$1 folder=$ROOT/build/$1 stamp name options=() changed=false
  use_toolchain
  fetch_xgrammar
  stamp=$(echo "$ROOT" && cat "$BUILD_ENV/.chorus-stamp" CMakePresets.json && toolkit_stamp)
  if [[ $preset == release ]] && wants_vendor_kernels; then
    fetch_flashinfer
    # shellcheck disable=SC2034 # the loop below reads it by its name
    local CHORUS_FLASHINFER_DIR=$FLASHINFER
  fi
  for name in CHORUS_WERROR CHORUS_CUDA CHORUS_FLASHINFER_DIR; do
    [[ -n ${!name:-} && "$preset $name" != "dev CHORUS_CUDA" ]] || continue
    options+=("-D$name=${!name}")
    grep -qsx "$name:[A-Z]*=${!name}" "$folder/CMakeCache.txt" || changed=true
  done
  if [[ ! -f $folder/build.ninja ]] || ! has_stamp "$folder/.chorus-stamp" "$stamp"; then
    cmake --preset "$preset" --fresh "${options[@]}"
    echo "$stamp" >"$folder/.chorus-stamp"
  elif $changed; then
    cmake --preset "$preset" "${options[@]}"
  fi
}

# build_target PRESET TARGETS...: silent when there is nothing to do.
build_target() {
  configure_preset "$1"
  if [[ $(ninja -C "build/$1" -n "${@:2}" 2>&1) != *"no work to do"* ]]; then
    cmake --build "build/$1" --target "${@:2}"
  fi
}

need_dev_environment() {
  exclusively create_environment "$DEV_ENV" "$ROOT/tests/environment.yml"
}

need_chorus() {
  exclusively build_target release chorus
}
