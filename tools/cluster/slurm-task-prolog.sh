#!/bin/sh
# Slurm's TaskProlog: adds the shim to each task's LD_PRELOAD. A job opts out with
# CUDACLEAN_PRELOAD=off. Any status but 0 would cancel the task, so every doubt is "exit 0".
PATH=/usr/bin:/bin
exec 2>/dev/null

[ "${CUDACLEAN_PRELOAD-}" = off ] && exit 0
case ${LD_PRELOAD-} in *libcudaclean.so*) exit 0 ;; esac

script=$(readlink -f "$0")
prefix=${script%/*/*/*}
shim=$prefix/lib/libcudaclean.so
[ -r "$shim" ] || shim=$(timeout 5 "$prefix/bin/cudaclean" library-path) || exit 0
[ -r "$shim" ] || exit 0

# The loader splits at spaces and colons, and Slurm reads lines of limited length.
case $shim in *[:[:space:]]*) exit 0 ;; esac
preloads=${LD_PRELOAD:+$LD_PRELOAD:}$shim
case $preloads in *[[:cntrl:]]*) exit 0 ;; esac
[ "${#preloads}" -lt 4000 ] && printf 'export LD_PRELOAD=%s\n' "$preloads"
exit 0
