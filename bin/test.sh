#!/usr/bin/env bash
# Sets up, lints, type-checks and tests. Arguments go to pytest, and leave out the torch kernel.
# --quick leaves out the tests that are slow, or need a service, a browser or an emulator.
set -euo pipefail
extras=test
source "$(dirname "$0")/setup.sh"
cd "$root"
export PATH=$venv/bin:$PATH:$root/.venv-minio/bin
if [[ " $* " != *" --quick "* ]] && ! command -v minio >/dev/null && command -v micromamba >/dev/null; then
    micromamba create -y -q -p "$root/.venv-minio" -c conda-forge minio-server >&2
fi
ruff check .
ruff format --check .
mypy
# A file's tests stay in one process, since they share trained models. -n 0 runs all in this one.
pytest -n "$(nproc)" --maxprocesses 4 --dist loadfile "$@"
if [ $# -eq 0 ]; then
    if [ -n "${CI:-}" ] || [ -d .venv-torch ] || command -v micromamba >/dev/null; then
        bin/test-torch.sh
    else
        echo "The torch kernel's tests were left out, since PyTorch is large. Run bin/test-torch.sh."
    fi
fi
