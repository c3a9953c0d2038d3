# Installs the system's packages on Debian 12 or later and Ubuntu 24.04 or later.
# shellcheck shell=bash

# install_packages NAME... asks for root only if one is missing.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    say "There is no apt-get here, so these must be installed already: $*"
    return
  fi
  local name missing=()
  for name in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] || missing+=("$name")
  done
  ((${#missing[@]} > 0)) || return 0
  say "Installing ${missing[*]}"
  as_root apt-get update -qq >&2
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# What a build with LOCKSTEP_CORE_ONLY links.
core_packages=(libabsl-dev libfmt-dev libgmock-dev libgtest-dev libhwy-dev libpcre2-dev libspdlog-dev
  libcli11-dev libssl-dev libutf8proc-dev libxxhash-dev)
# Debian 12's default Boost is 1.74, which has no Boost.JSON.
if grep -qs '^VERSION_CODENAME=bookworm' /etc/os-release; then
  core_packages+=(libboost{,-context}1.81-dev)
else
  core_packages+=(libboost{,-context}-dev)
fi

install_build_packages() {
  install_packages ca-certificates cmake g++ ninja-build pkgconf "${core_packages[@]}" \
    libcivetweb-dev libcsv-dev libcurl4-openssl-dev libgrpc++-dev libprotobuf-dev \
    prometheus-cpp-dev protobuf-compiler protobuf-compiler-grpc zlib1g-dev
}
