#!/usr/bin/env bash
# Trains a network: bin/nn-train.sh CONF [-D key=value]...
set -euo pipefail
extras=
# pyspark is half a gigabyte, so only a job that names its launcher installs it.
if { printf '%s\n' "$@"; [ ! -f "${1:-}" ] || cat -- "$1"; } |
    grep -iE '^[[:space:]]*(-D)?guagua\.launcher[[:space:]=:]+spark[[:space:]]*$' >/dev/null; then
    extras=spark
fi
source "$(dirname "$0")/setup.sh"
PATH=$venv/bin:$PATH exec guagua-nn train "$@"
