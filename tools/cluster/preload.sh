# shellcheck shell=sh
# Sourced by login shells from /etc/profile.d: adds the shim to LD_PRELOAD. It prints nothing, and
# does nothing in case of doubt. A user opts out by creating ~/.config/cudaclean/no-preload.
# A script that sources it may name the shim in cudaclean_shim, or the program in cudaclean_program.

# The spellings are those of the shim's own switches. The shim warns of any other.
cudaclean_is_wanted() {
  set -- "${CUDACLEAN_PRELOAD-}"
  set -- "${1#"${1%%[![:space:]]*}"}"
  case ${1%"${1##*[![:space:]]}"} in
    [Oo][Ff][Ff] | 0 | [Ff][Aa][Ll][Ss][Ee] | [Nn][Oo]) return 1 ;;
  esac
  [ ! -e "${HOME-}/.config/cudaclean/no-preload" ]
}

cudaclean_add_shim() {
  case ${LD_PRELOAD-} in *libcudaclean.so*) return 0 ;; esac
  set -- "${cudaclean_shim:-$(timeout 5 "${cudaclean_program:-cudaclean}" library-path 2>/dev/null || :)}"
  [ -r "$1" ] || return 0
  export LD_PRELOAD="${LD_PRELOAD:+$LD_PRELOAD:}$1"

  # Apptainer and Singularity pass LD_PRELOAD into a container, which lacks the file. They evaluate
  # this value after the image's settings, and leave out a variable that is empty by then. An empty
  # APPTAINERENV_LD_PRELOAD would also wipe out the image's own preloads, and overrule a
  # SINGULARITYENV_LD_PRELOAD that the job sets.
  # shellcheck disable=SC2016
  export APPTAINERENV_CUDACLEAN_HIDE='${LD_PRELOAD=}' SINGULARITYENV_CUDACLEAN_HIDE='${LD_PRELOAD=}'
}

# Both programs read the older name, and any setting that the user makes later wins over it.
cudaclean_pass_other_preloads() {
  [ -n "${APPTAINERENV_CUDACLEAN_HIDE-}" ] || return 0
  [ -z "${APPTAINERENV_LD_PRELOAD+set}${SINGULARITYENV_LD_PRELOAD+set}" ] || return 0
  case ${LD_PRELOAD-} in *[:\ ]*) ;; *) return 0 ;; esac
  set -- "$(printf '%s\n' "$LD_PRELOAD" | sed 's/[: ]*[^: ]*libcudaclean\.so//g; s/^[: ]*//')"
  [ -z "$1" ] || export SINGULARITYENV_LD_PRELOAD="$1"
}

if cudaclean_is_wanted; then
  cudaclean_add_shim
  cudaclean_pass_other_preloads
fi
unset -f cudaclean_is_wanted cudaclean_add_shim cudaclean_pass_other_preloads
