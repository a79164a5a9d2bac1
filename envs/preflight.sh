#!/bin/sh
# Names every missing tool and every disk that is too full, before a long build:
#   preflight.sh venv FLAVOUR VENV  |  image FLAVOUR ENGINE IMAGE  |  sif FLAVOUR ENGINE IMAGE DIR
set -eu
job=$1 flavour=$2 faults= needs=

# Estimates of an unpacked image or environment, in GB. AMD's base is most of the first.
case $job-$flavour in
venv-rocm | venv-cpu | venv-dev) size=3 ;;
*-rocm) size=36 ;;
*-cuda) size=12 ;;
*-cpu) size=4 ;;
*) echo "FLAVOUR is rocm, cuda or cpu, not '$flavour'." >&2 && exit 1 ;;
esac
size=${DISK_GB:-$size} packed=$((size / 2))

fault() {
    faults="$faults- $1
"
}

has() {
    command -v "$1" >/dev/null
}

# need GB FOLDER WHAT. Folders on one filesystem add up.
need() {
    folder=$2
    while [ ! -d "$folder" ]; do folder=$(dirname "$folder"); done
    needs="$needs$(df -Pk "$folder" 2>/dev/null | awk 'NR == 2 { print $6 "\t" $4 }')	$1	$3
"
}

check_engine() {
    if ! has "$1" || [ "$1" = apptainer ]; then
        fault "Neither Docker nor Podman runs here. Apptainer alone can do \`make sif\`, and a host that is a container already needs only \`make install-gpu\`."
    elif ! said=$("$1" info 2>&1); then
        fault "\`$1 info\` fails, so its engine is not running or not yours to use. Apptainer alone can do \`make sif\`, and a host that is a container already needs only \`make install-gpu\`. It said: $(echo "$said" | tail -n 1)"
    elif ! "$1" image inspect "$2" >/dev/null 2>&1; then
        # The folder may be in a virtual machine, which this one cannot measure.
        root=$(echo "$said" | sed -n 's/^ *\(Docker Root Dir\|graphRoot\): //p')
        if [ -d "$root" ]; then need "$size" "$root" "the engine's images ($root)"; fi
    fi
}

case $job in
venv)
    if [ "$flavour" = rocm ] || [ "$flavour" = cuda ]; then
        has "${CC:-gcc}" || has clang || fault "Triton needs a C compiler: apt-get install gcc"
        "${PYTHON:-python3}" -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ||
            fault "Triton needs Python's headers: apt-get install python3-dev"
    fi
    [ -d "$3" ] || need "$size" "$3" "the environment ($3)"
    ;;
image)
    check_engine "$3" "$4"
    ;;
sif)
    has apptainer || fault "There is no \`apptainer\` on the PATH. A cluster may have it as a module."
    [ -d "$5" ] && [ -w "$5" ] || fault "DIR=$5 is not a folder that you can write to."
    need "$packed" "$5" "the image file (DIR)"
    need $((size + packed)) "${APPTAINER_TMPDIR:-${TMPDIR:-/tmp}}" "unpacking (APPTAINER_TMPDIR)"
    need "$packed" "${APPTAINER_CACHEDIR:-$HOME/.apptainer}" "the layers (APPTAINER_CACHEDIR)"
    if [ "$3" != apptainer ]; then
        check_engine "$3" "$4"
        need "$size" "$5" "the engine's archive (DIR)"
    fi
    ;;
esac

full=$(printf %s "$needs" | awk -F '\t' 'NF == 4 { free[$1] = $2 / 2^20; sum[$1] += $3; what[$1] = what[$1] ", " $4 }
    END { for (disk in sum) if (sum[disk] > free[disk])
        printf "- %s has %d GB free and needs about %d, for %s. DISK_GB=0 builds anyway.\n", disk, free[disk], sum[disk], substr(what[disk], 3) }')
if [ -n "$faults$full" ]; then
    printf 'Nothing was built:\n%s%s\n' "$faults" "$full" >&2
    exit 1
fi
