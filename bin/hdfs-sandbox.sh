#!/usr/bin/env bash
# Runs a real HDFS on loopback until Ctrl-C. It needs Java and Maven.
set -euo pipefail
extras=
source "$(dirname "$0")/setup.sh"
cd "$root"
exec "$venv/bin/python" -m sandbox.hdfs
