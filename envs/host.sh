#!/bin/sh
# Says one thing about this machine, without needing Python:
#   host.sh card     rocm, cuda or cpu
#   host.sh cuda     13.0 or 12.8: the build of torch that the NVIDIA driver and its cards can run
#   host.sh engine   docker or podman, whichever answers; else apptainer if it is there; else docker
set -eu

# any FIELD COMPARISON: whether that holds for some NVIDIA card.
any() {
    nvidia-smi --query-gpu="$1" --format=csv,noheader 2>/dev/null |
        LC_ALL=C awk "/^[0-9]/ && \$1 + 0 $2 { found = 1 } END { exit !found }"
}

case $1 in
card)
    if any driver_version '> 0'; then echo cuda; elif [ -e /dev/kfd ]; then echo rocm; else echo cpu; fi
    ;;
cuda)
    # CUDA 13 needs driver 580, and has dropped the cards before Turing.
    if any driver_version '< 580' || any compute_cap '< 7.5'; then echo 12.8; else echo 13.0; fi
    ;;
engine)
    for engine in docker podman; do
        if "$engine" info >/dev/null 2>&1; then echo "$engine" && exit; fi
    done
    if command -v apptainer >/dev/null; then echo apptainer; else echo docker; fi
    ;;
esac
