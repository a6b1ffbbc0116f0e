#!/usr/bin/env bash
# Runs the tests on every supported JAX. Then, outside the checkout, it installs a wheel and a git URL
# on the oldest and the newest JAX, and runs the tutorial and the command line from each.
# It needs uv, which finds or fetches Python 3.11 and 3.12. Arguments go to pytest; with
# --installs alone, the tests are left out.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

install() {
    uv venv --quiet --clear --python "$1" "$work/venv"
    uv pip install --quiet --python "$work/venv" "${@:2}"
}

oldest="3.11 jax==0.10.2" newest="3.12 jax"

cd "$root"
for pair in "$oldest" "3.12 jax==0.11.2" "$newest"; do
    [[ $* != --installs ]] || break
    echo "== Python $pair"
    install "${pair% *}" "${pair#* }" -e ".[test]"
    JAXRC_TEST_AS_SHIPPED=1 "$work/venv/bin/python" -m pytest -q -n 2 "$@"
done

uv build --quiet --out-dir "$work/dist"
cp configs/digits.* docs/tutorial.md scripts/run_page.py "$work"
cd "$work"
unset PYTHONPATH
for pair in "$oldest" "$newest"; do
    for source in dist/*.whl "git+file://$root"; do
        install "${pair% *}" "${pair#* }" "$source"
        echo "== JAX $(venv/bin/python -c 'import jax; print(jax.__version__)'), installed from $source"
        venv/bin/jaxrc estimate --config digits.toml
        uv pip install --quiet --python venv equinox scikit-learn
        venv/bin/python run_page.py tutorial.md
    done
done
venv/bin/jaxrc bench --quick
