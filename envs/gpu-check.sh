#!/bin/sh
# Runs the GPU check where training would run: gpu-check.sh FLAVOUR ENGINE IMAGE DIR
# That is the image file in DIR, else the engine's image, else this checkout's own environment.
set -eu
flavour=$1 engine=$2 image=$3 folder=$4 checkout=$(cd "$(dirname "$0")/.." && pwd)
set -- -P -m tiertune.hardware.gpu_check

# A card whose driver is not loaded looks like no card, and the check in its image says so.
for other in rocm cuda; do
    if [ "$image" = tiertune-cpu ] && [ ! -f "$folder/$image.sif" ] && [ -f "$folder/tiertune-$other.sif" ]; then
        image=tiertune-$other
    fi
done

if [ -f "$folder/$image.sif" ]; then
    cd "$folder"
    apptainer=$(command -v apptainer || command -v singularity) || {
        echo "There is no \`apptainer\` on the PATH to run $folder/$image.sif with." >&2
        exit 1
    }
    options=
    if [ "$flavour" = cuda ]; then options=--nv; fi
    if [ "$(id -u)" = 0 ]; then options="$options --no-privs"; fi
    echo "Checking in $image.sif."
    exec "$apptainer" exec --home "$PWD" $options "$image.sif" \
        env "TIERTUNE_IMAGE_DIGEST=sha256:$(sha256sum <"$image.sif" | cut -d ' ' -f 1)" tiertune-enter python "$@"
elif [ "$engine" != apptainer ] && "$engine" image inspect "$image" >/dev/null 2>&1; then
    echo "Checking in $engine's image $image."
    exec ${MAKE:-make} -C "$checkout" image-run ENGINE="$engine" IMAGE="$image" DIR="$folder" ARGS="python $*"
fi
echo "There is no $folder/$image.sif and no image $image, so the check runs without a container."
${MAKE:-make} -C "$checkout" ".venv/installed-$flavour"
cd "$folder"
exec "$checkout/.venv/bin/python" "$@"
