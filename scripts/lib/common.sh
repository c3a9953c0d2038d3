# What the scripts share. Source it; it moves to the root of the checkout.
# shellcheck shell=bash

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

# Lets ccache, where it is installed, serve every checkout.
export CCACHE_BASEDIR=$PWD
# With this, a miss costs no extra run of the preprocessor.
export CCACHE_DEPEND=1

say() { printf '==> %s\n' "$*" >&2; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

usage() {
  printf 'usage: %s\n' "$*" >&2
  exit 2
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    fail "this needs root, and there is no sudo: $*"
  fi
}

# One job a core, as long as each has 1 GB of memory.
job_count() {
  local cores bytes limit
  cores=$(nproc)
  bytes=$(awk '/^MemAvailable:/ { printf "%.0f", $2 * 1024 }' /proc/meminfo)
  limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null || true)
  if [[ $limit =~ ^[0-9]+$ ]] && ((limit < bytes)); then bytes=$limit; fi
  local fitting=$((bytes < 10 ** 9 ? 1 : bytes / 10 ** 9))
  echo $((cores < fitting ? cores : fitting))
}

# configure FOLDER [CMAKE_OPTION...] prints CMake's output only if it fails or warns.
configure() {
  local folder=$1 output
  shift
  if command -v ccache >/dev/null; then set -- -DCMAKE_CXX_COMPILER_LAUNCHER=ccache "$@"; fi
  output=$(cmake -S . -B "$folder" -G Ninja "$@" 2>&1) || fail "CMake failed:"$'\n'"$output"
  if [[ $output == *"back end is left out"* ]]; then printf '%s\n' "$output" >&2; fi
}

# compile FOLDER [TARGET...]
compile() { ninja -C "$1" -j "$(job_count)" "${@:2}" >&2; }
