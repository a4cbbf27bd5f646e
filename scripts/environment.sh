# Sourced from the repository root. `set_up EXTRA` leaves an environment active that holds this
# clone with that extra: the virtual environment that was active, or else .venv.

set_up() {
    local extra="$1" python="${PYTHON:-python3}" stamp wanted other
    if [ -z "${VIRTUAL_ENV:-}" ]; then
        if [ ! -x .venv/bin/pip ]; then
            "$python" -c 'import sys; sys.exit("Python 3.11 or newer is needed; set PYTHON to one" if sys.version_info < (3, 11) else 0)'
            "$python" -m venv .venv
        fi
        export VIRTUAL_ENV="$PWD/.venv"
    fi
    export PATH="$VIRTUAL_ENV/bin:$PATH"

    stamp="$VIRTUAL_ENV/.dehaze_nb-$extra"
    wanted="$PWD $(cksum < pyproject.toml)"
    if [ ! -f "$stamp" ] || [ "$(cat "$stamp")" != "$wanted" ] || [ ! -x "$VIRTUAL_ENV/bin/dehaze" ]; then
        echo "Installing dehaze_nb[$extra] into $VIRTUAL_ENV. With torch, this takes a few minutes."
        python -m pip install --quiet --editable ".[$extra]"
        if [ "$extra" = dev ]; then
            # OpenVINO, which runs the tests' detector, reports usage through this optional package.
            python -m pip uninstall --quiet --yes openvino-telemetry
        fi
        for other in "$VIRTUAL_ENV"/.dehaze_nb-*; do  # such as those of another clone
            grep -qsxF "$wanted" "$other" || rm -f "$other"
        done
        echo "$wanted" > "$stamp"
    fi
}
