#!/usr/bin/env bash
# usage: show.sh DIRECTORY
# Starts the daemon in DIRECTORY on a free port, runs a few commands against it, and stops it.
source "$(dirname "$0")/common.sh"

bin=$1
log=$(mktemp)
step "Starting a daemon"
"$bin/segreduce-server" --listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0 >"$log" 2>&1 &
daemon=$!
trap 'kill "$daemon" 2>/dev/null && wait "$daemon"; rm -f "$log"' EXIT

address=
until [[ -n $address ]] && "$bin/segreduce" --server "$address" health >/dev/null 2>&1; do
  if ! kill -0 "$daemon" 2>/dev/null || ((SECONDS > 120)); then
    cat "$log" >&2
    die "the daemon did not start"
  fi
  sleep 0.1
  address=$(sed -n 's/.* serving address=\(127\.0\.0\.1:[0-9]*\).*/\1/p' "$log")
done
cat "$log"

show() {
  step "segreduce $*"
  "$bin/segreduce" --server "$address" "$@"
}
show devices
show reduce --values 3,1,4,1,5,9,2,6 --offsets 0,3,3,8 --op sum --op argmax
step "Those are the segments [3 1 4], [] and [1 5 9 2 6]. Stopping the daemon."
