#!/usr/bin/env bash
# The slow tests: YARN, and HDFS with Kerberos, HTTPS and two NameNodes. Arguments go to pytest.
# On Debian they need: default-jdk-headless maven gcc krb5-kdc krb5-admin-server libkrb5-dev
set -euo pipefail
extras=test,spark,kerberos
source "$(dirname "$0")/setup.sh"
cd "$root"
PATH=$venv/bin:$PATH exec pytest -o testpaths=tests_cluster "$@"
