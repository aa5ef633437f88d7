#!/usr/bin/env bash
# Sets up, lints, type-checks and tests. Arguments go to pytest.
set -euo pipefail
extras=test
source "$(dirname "$0")/setup.sh"
cd "$root"
export PATH=$venv/bin:$PATH
ruff check .
ruff format --check .
mypy
pytest "$@"
