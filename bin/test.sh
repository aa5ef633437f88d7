#!/usr/bin/env bash
# Sets up, lints, type-checks and tests. Arguments go to pytest, and leave out the torch kernel.
set -euo pipefail
extras=test
source "$(dirname "$0")/setup.sh"
cd "$root"
export PATH=$venv/bin:$PATH
ruff check .
ruff format --check .
mypy
pytest "$@"
if [ $# -eq 0 ]; then
    if [ -n "${CI:-}" ] || [ -d .venv-torch ] || command -v micromamba >/dev/null; then
        bin/test-torch.sh
    else
        echo "The torch kernel's tests were left out, since PyTorch is large. Run bin/test-torch.sh."
    fi
fi
