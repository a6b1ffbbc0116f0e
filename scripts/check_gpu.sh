#!/usr/bin/env bash
# Checks and times jaxrc on a GPU, from a checkout, within eight minutes. See --help.
scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd) || exit 2
export PYTHONPATH="$(dirname "$scripts"):$scripts${PYTHONPATH:+:$PYTHONPATH}"
exec python3 -m gpu_check "$@"
