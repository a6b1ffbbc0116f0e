#!/usr/bin/env bash
# Installs the last commit in the three ways that users do: by the README's command, from a wheel and
# from a git URL. The last two run the command line and the tutorial outside the checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH
export JAXRC_NO_CACHE=1

git clone --quiet "$root" "$work/clone"
cd "$work/clone"
echo "== The README's command"
bash -c "$(grep -m 1 'jaxrc estimate --config' README.md)"
.venv/bin/pip wheel --quiet --no-deps --wheel-dir ../dist .
cp configs/digits.* docs/tutorial.md scripts/run_page.py ..

cd ..
mv clone/.venv .
rm -rf clone
.venv/bin/python -m pip install --quiet equinox scikit-learn
for source in dist/*.whl "git+file://$root"; do
    echo "== From $source"
    .venv/bin/python -m pip install --quiet --force-reinstall --no-deps "$source"
    .venv/bin/jaxrc estimate --config digits.toml
    .venv/bin/python run_page.py tutorial.md
done
.venv/bin/jaxrc bench --quick
