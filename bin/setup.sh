# Sourced by the other scripts. Makes .venv$flavour and installs the project there, with the extras
# named in $extras, unless nothing that the installation depends on has changed.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv${flavour:-}
stamp=$venv/installed${extras:+-$extras}
wanted="$root $(cat "$root"/pyproject.toml "$root"/setup.py "$root"/nn/*/c/* | cksum)"

find_python() {
    for python in "${PYTHON:-python3}" python3.13 python3.12 python3.11; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && return
    done
    echo "error: Python 3.11 or later is needed. Install it, or name it in \$PYTHON." >&2
    exit 1
}

if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
    echo "Installing guagua-py in $venv ..." >&2
    if [ ! -x "$venv/bin/pip" ]; then
        find_python
        "$python" -m venv "$venv" >&2
    fi
    rm -f "$root"/nn/kernels/_fused*.so
    "$venv/bin/python" -m pip install --quiet --editable "$root${extras:+[$extras]}" >&2
    if ! compgen -G "$root/nn/kernels/_fused*.so" >/dev/null; then
        echo "The C kernel could not be built, so NumPy is used. Install a C compiler and delete $venv." >&2
    fi
    "$venv/bin/python" -m compileall -q "$root/guagua_py" "$root/nn" >&2  # Or every role would.
    echo "$wanted" | tee "$venv/installed" >"$stamp"
fi
