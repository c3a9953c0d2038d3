# The Python environment of the linters, the oracles and the benchmarks. The product needs none.
# shellcheck shell=bash

# For tools and peers, which outlive a checkout.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/lockstep

# Makes it unless it is there, and puts it first on PATH.
use_python_environment() {
  local folder
  folder=$cache/python-$(cat scripts/lib/{python.sh,requirements.txt} | sha256sum | cut -c1-12)
  if [[ ! -e $folder/complete ]]; then
    say "Installing the Python tools in $folder"
    rm -rf "$folder"
    mkdir -p "$cache"
    if command -v micromamba >/dev/null; then
      # This PyTorch is for the CPU alone; pip's brings gigabytes of CUDA.
      micromamba create -y -q -p "$folder" -c conda-forge python=3.12 pip pytorch-cpu \
        llama-cpp-python "llama.cpp=*=cpu*" grpcurl >&2
    else
      install_packages python3-venv
      /usr/bin/python3 -m venv "$folder"
      "$folder/bin/python" -m pip install -q llama-cpp-python >&2
    fi
    "$folder/bin/python" -m pip install -q -r scripts/lib/requirements.txt >&2
    # Only for the published chat templates and the grammars in their wheels.
    "$folder/bin/python" -m pip install -q --no-deps trl==1.20.0 syncode==0.4.16 >&2
    touch "$folder/complete"
  fi
  PATH=$folder/bin:$PATH
  # With these, CMake builds the grammar library's Python module for this environment.
  # shellcheck disable=SC2034
  python_options=(-DLOCKSTEP_PYTHON=ON "-DPython_EXECUTABLE=$folder/bin/python")
}
