#!/bin/sh
# Installs a lock of this folder, and torch if it is missing: install.sh VENV cpu|cuda|rocm|dev
set -eu
venv=$1 lock=$2 envs=$(dirname "$0")
python=$venv/bin/python base=${PYTHON:-python3}
TORCH_CUDA=${TORCH_CUDA:-$("$envs/host.sh" cuda)}
export TORCH_CUDA PIP_QUIET="${PIP_QUIET:-2}" PIP_DISABLE_PIP_VERSION_CHECK=1
case $TORCH_CUDA in
13.0 | 12.8) ;;
*) echo "TORCH_CUDA is 13.0 or 12.8, not '$TORCH_CUDA'." >&2 && exit 1 ;;
esac

if [ ! -x "$python" ]; then
    "$base" -c 'import sys; sys.version_info[:2] in ((3, 11), (3, 12)) or sys.exit(
        "tiertune needs Python 3.11 or 3.12, and this is " + sys.version.split()[0] + ". Name one: make PYTHON=python3.12")'
    # A PyTorch image has a torch that suits its card. The new environment borrows it, and changes nothing there.
    case $lock in
    rocm) borrowed=$("$base" "$envs/check_torch.py" hip) || {
        echo "The ROCm build comes with AMD's PyTorch image. Name its Python: make PYTHON=/opt/venv/bin/python" >&2
        exit 1
    } ;;
    cuda) borrowed=$("$base" "$envs/check_torch.py" cuda) || echo "So $venv gets a torch of its own." ;;
    esac
    "$base" -m venv "$venv" || { rm -f "$python"; exit 1; }
    if [ -n "${borrowed:-}" ]; then
        echo "$borrowed" >"$("$python" -c 'import site; print(site.getsitepackages()[0])')/borrowed-torch.pth"
    fi
fi

echo "Installing into $venv. The first time takes some minutes."

has() {
    "$python" -c "import importlib.util as u, sys; sys.exit(not u.find_spec('$1'))"
}

install_cpu_torch() {
    "$python" -m pip install --no-deps --requirement "$envs/torch.txt" "$@"
}

# On Linux PyPI's torch is a CUDA build of several GB, so a machine without an NVIDIA card avoids it.
if has torch; then
    :
elif [ "$lock" = rocm ]; then
    echo "$venv has no torch. The ROCm build comes with AMD's base image." >&2
    exit 1
elif [ "$TORCH_CUDA" = 12.8 ]; then
    # The last release that PyPI has for that CUDA.
    "$python" -m pip install torch==2.10.0
elif [ "$lock" = cuda ] || [ "$(uname)" != Linux ] || [ "$("$envs/host.sh" card)" = cuda ]; then
    "$python" -m pip install --requirement "$envs/torch.txt"
elif install_cpu_torch --no-index >/dev/null 2>&1; then
    : A local wheel was at hand.
else
    install_cpu_torch --index-url "${TORCH_INDEX:-https://download.pytorch.org/whl/cpu}"
fi

# Unsloth builds a multimodal model's processor, which needs it. torchvision 0.N goes with torch 2.(N-15).
if [ "$lock" = cuda ] && ! has torchvision; then
    "$python" -m pip install --no-deps "torchvision==$("$python" -c 'from importlib.metadata import version
_, minor, patch = version("torch").partition("+")[0].split(".")[:3]
print(f"0.{int(minor) + 15}.{patch}")')"
fi

"$python" -m pip install --require-hashes --ignore-installed --requirement "$envs/uv.txt"
# Without bytecode every job would compile torch and transformers again wherever they are read-only.
"$venv/bin/uv" pip install --quiet --python "$python" --system-certs --compile-bytecode \
    --no-deps --require-hashes --requirement "$envs/$lock.txt"
