# shellcheck shell=sh
# Sourced by login shells from /etc/profile.d: adds the shim to LD_PRELOAD. It prints nothing, and
# does nothing in case of doubt. A user opts out by creating ~/.config/cudaclean/no-preload.
case ${CUDACLEAN_PRELOAD-}:${LD_PRELOAD-} in
  off:* | *libcudaclean.so*) ;;
  *)
    if [ ! -e "${HOME-}/.config/cudaclean/no-preload" ] &&
      cudaclean_shim=$(timeout 5 "${cudaclean_program:-cudaclean}" library-path 2>/dev/null) &&
      [ -r "$cudaclean_shim" ]; then
      export LD_PRELOAD="${LD_PRELOAD:+$LD_PRELOAD:}$cudaclean_shim"
    fi
    unset cudaclean_shim
    ;;
esac
