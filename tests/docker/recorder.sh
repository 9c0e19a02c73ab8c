#!/bin/bash
# Stands in for `docker` and `systemctl`: records each call, and answers from the files in $STATE.
printf '%s\0' "${0##*/}" "$@" >"$STATE/calls/$(date +%s%N)-$$"

case "${0##*/} $1" in
"docker info") cat "$STATE/runtimes" ;;
"docker image") [[ -e $STATE/image ]] ;;
"docker build") echo "Step 1/20" && touch "$STATE/image" ;;
"docker inspect") cat "$STATE/health" ;;
"docker stop") echo 0 >"$STATE/stopped" && mv "$STATE/stopped" "$STATE/exit" ;;
"docker run")
    env -0 >"$STATE/environment"
    touch "$STATE/started"
    until [[ -e $STATE/exit ]]; do /bin/sleep 0.05; done
    exit "$(<"$STATE/exit")"
    ;;
esac
