#!/usr/bin/env bash
# Trains a network: bin/nn-train.sh CONF [-D key=value]...
set -euo pipefail
extras=
source "$(dirname "$0")/setup.sh"
PATH=$venv/bin:$PATH exec guagua-nn train "$@"
