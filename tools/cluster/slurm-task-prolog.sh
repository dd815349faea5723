#!/bin/sh
# Slurm's TaskProlog: gives each task what preload.sh gives a login. A job opts out with
# CUDACLEAN_PRELOAD=off. Any status but 0 would cancel the task, so every doubt is "exit 0".
PATH=/usr/bin:/bin
exec 2>/dev/null
trap 'exit 0' EXIT

script=$(readlink -f "$0")
prefix=${script%/*/*/*}
cudaclean_shim=$prefix/lib/libcudaclean.so
[ -r "$cudaclean_shim" ] || cudaclean_shim=$(timeout 5 "$prefix/bin/cudaclean" library-path) || exit 0

# The loader splits at spaces and colons, and Slurm reads lines of limited length.
case $cudaclean_shim in *[:[:space:]]*) exit 0 ;; esac
preloads=${LD_PRELOAD-}:$cudaclean_shim
case $preloads in *[[:cntrl:]]*) exit 0 ;; esac
[ "${#preloads}" -lt 4000 ] || exit 0

# The file in the home folder is for logins, and a task must not wait for that file system.
unset HOME
before=${LD_PRELOAD-} passed_before=${SINGULARITYENV_LD_PRELOAD-}
# shellcheck source=tools/cluster/preload.sh
. "${script%/*}/preload.sh"

# Slurm takes the rest of each line as it is, with no quotes and no expansion.
if [ "${LD_PRELOAD-}" != "$before" ]; then
  printf 'export %s\n' "LD_PRELOAD=$LD_PRELOAD" \
    "APPTAINERENV_CUDACLEAN_HIDE=$APPTAINERENV_CUDACLEAN_HIDE" \
    "SINGULARITYENV_CUDACLEAN_HIDE=$SINGULARITYENV_CUDACLEAN_HIDE"
fi
if [ "${SINGULARITYENV_LD_PRELOAD-}" != "$passed_before" ]; then
  printf 'export %s\n' "SINGULARITYENV_LD_PRELOAD=$SINGULARITYENV_LD_PRELOAD"
fi
