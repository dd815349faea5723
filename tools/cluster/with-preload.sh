#!/bin/sh
# Runs a command as if from a login shell with preload.sh, for what starts none, such as JupyterHub.
cudaclean_folder=$(dirname "$(readlink -f "$0")")
cudaclean_program=$cudaclean_folder/../../bin/cudaclean
# shellcheck source=tools/cluster/preload.sh
. "$cudaclean_folder/preload.sh"
exec "$@"
