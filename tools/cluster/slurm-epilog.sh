#!/bin/sh
# Slurm's Epilog: ends the GPU holders that the finished job left on this node. It fails, which
# makes Slurm drain the node, only when their memory does not come back.
PATH=/usr/bin:/bin
script=$(readlink -f "$0")
prefix=${script%/*/*/*}

# A driver that is only slow must not drain the node.
export CUDACLEAN_NVML_TIMEOUT="${CUDACLEAN_NVML_TIMEOUT:-60s}"
report=$("$prefix/bin/cudaclean" reap --yes \
  --slurm-job "${SLURM_JOB_ID-}${SLURM_JOB_SLUID:+,$SLURM_JOB_SLUID}" \
  --user "${SLURM_JOB_UID:-unset SLURM_JOB_UID}" ${CUDACLEAN_GRACE:+"--grace=$CUDACLEAN_GRACE"} 2>&1)
status=$?

case $report in
  *"To be ended"* | *"Still releasing"* | *"cannot tell the Slurm job"*) is_news=true ;;
  *) is_news=false ;;
esac
if [ "$status" -ne 0 ] || $is_news; then
  umask 077 # the report shows users' commands
  printf '%s job %s, status %s\n%s\n' "$(date -Is)" "${SLURM_JOB_ID-}" "$status" "$report" \
    >>"${CUDACLEAN_EPILOG_LOG:-/var/log/cudaclean-epilog.log}"
fi

# Any other failure, such as a broken install, is logged: it would drain every node.
[ "$status" -ne 1 ]
