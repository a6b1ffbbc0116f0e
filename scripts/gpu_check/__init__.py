"""The steps of scripts/check_gpu.sh."""
