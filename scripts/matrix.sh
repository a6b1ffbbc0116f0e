#!/usr/bin/env bash
# Runs the tests on every supported JAX, then the main job from a wheel and from a git URL.
# It needs uv, which finds or fetches Python 3.11 and 3.12. Arguments go to pytest.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

install() {
    uv venv --quiet --clear --python "$1" "$work/venv"
    uv pip install --quiet --python "$work/venv" "${@:2}"
}

cd "$root"
for pair in "3.11 jax==0.10.2" "3.12 jax==0.11.2" "3.12 jax"; do
    echo "== Python $pair"
    install "${pair% *}" "${pair#* }" -e ".[test]"
    JAXRC_TEST_AS_SHIPPED=1 "$work/venv/bin/python" -m pytest -q -n 2 "$@"
done

uv build --quiet --out-dir "$work/dist"
cp configs/digits.* "$work"
cd "$work"
for source in dist/*.whl "git+file://$root"; do
    echo "== Installed from $source"
    install 3.11 "$source"
    venv/bin/jaxrc estimate --config digits.toml
    venv/bin/jaxrc bench --quick
done
