#!/usr/bin/env bash
# Tests the torch kernel in an environment of its own. `--device cuda` runs the same tests on a GPU,
# and further arguments go to pytest too.
set -euo pipefail
cd "$(dirname "$0")/.."
flavour=-torch extras=gpu,test-tools
# PyPI's build brings gigabytes of CUDA, which the CPU device does not need.
if [[ "$*" == *cuda* ]]; then
    flavour=-cuda
elif [ ! -d .venv-torch ] && command -v micromamba >/dev/null; then
    micromamba create -y -q -p "$PWD/.venv-torch" -c conda-forge python=3.11 pip pytorch-cpu >&2
fi
source bin/setup.sh
PATH=$venv/bin:$PATH exec pytest -o testpaths=tests_torch "$@"
