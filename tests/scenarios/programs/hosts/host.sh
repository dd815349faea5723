#!/usr/bin/env bash
# Usage: host.sh [trap]. Traps, subshells and pipelines.
trap 'echo usr1' USR1
kill -USR1 $$
trap 'echo never' TERM
trap - TERM
trap -p TERM INT HUP
(exit 4)
echo "subshell $?"
(kill -TERM $BASHPID)
echo "killed $?"
yes | head -n 1 | (read -r word && echo "$word")
echo "pipeline ${PIPESTATUS[*]}"
echo "substituted $(cat <(printf '%s' text))"
(exit 5) &
wait $!
echo "background $?"
if [[ $1 == trap ]]; then trap 'echo leaving' EXIT; fi
echo ready
# With a timeout, as bash can miss a signal that comes just before it reads.
until read -r -t 0.1; do :; done
exit 3
