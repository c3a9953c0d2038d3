# What the tests of the chart and the dashboards run. Source it after python.sh.
# shellcheck shell=bash

# Puts helm, kube-apiserver, etcd, docker-compose, prometheus and promtool on PATH. They are
# unpacked in the cache, so no service is installed. The first four need micromamba.
use_deploy_tools() {
  local folder
  folder=${cache:?}/deploy-$(sha256sum <scripts/lib/deploy_tools.sh | cut -c1-12)
  if [[ ! -e $folder/complete ]]; then
    say "Installing the tools for deployment in $folder"
    rm -rf "$folder"
    if command -v micromamba >/dev/null; then
      micromamba create -y -q -p "$folder" -c conda-forge kubernetes-helm kubernetes-server etcd \
        docker-compose >&2
    fi
    mkdir -p "$folder/prometheus"
    if command -v apt-get >/dev/null; then
      (
        cd "$folder/prometheus" || exit
        apt-get download -qq prometheus || { as_root apt-get update -qq && apt-get download -qq prometheus; }
        # Debian 13 has it in a package of its own.
        if apt-cache show promtool 2>/dev/null | grep -q ^Filename:; then apt-get download -qq promtool; fi
        for package in ./*.deb; do dpkg-deb -x "$package" .; done
      ) >&2
    fi
    touch "$folder/complete"
  fi
  PATH=$PATH:$folder/bin:$folder/prometheus/usr/bin
}
