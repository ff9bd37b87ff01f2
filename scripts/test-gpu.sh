#!/usr/bin/env bash
# usage: test-gpu.sh [DIRECTORY]
# Runs every test that uses a GPU on the programs in DIRECTORY (build/bin), and then the kernels'
# under compute-sanitizer. A missing GPU is a failure. Needs pytest and the client on the PATH.
SEGREDUCE_BIN=$(realpath "${1:-$(dirname "$0")/../build/bin}")
source "$(dirname "$0")/common.sh"

export SEGREDUCE_BIN SEGREDUCE_REQUIRE_GPU=1 SEGREDUCE_TEST_BACKEND=cuda
# Many daemons share the GPU, and by default the first would take nine tenths of it.
export SEGREDUCE_MEMORY_LIMIT=4GiB
logs=$(mktemp -d)
trap 'rm -r "$logs"' EXIT

# usage: start NAME COMMAND...
start() {
  {
    if "${@:2}" >"$logs/$1.log" 2>&1; then touch "$logs/$1.passed"; fi
    echo "$1: ended after $SECONDS s"
  } &
}

# usage: shards NAME COUNT COMMAND...
shards() {
  for ((i = 0; i < $2; ++i)); do start "$1-$i" env GTEST_TOTAL_SHARDS="$2" GTEST_SHARD_INDEX=$i "${@:3}"; done
}

step "C++, Python and end-to-end tests"
shards contract 4 "$SEGREDUCE_BIN/contract_test" --gtest_filter='*/cuda'
shards pieces 4 "$SEGREDUCE_BIN/contract_test" --gtest_filter='*/cuda_in_pieces'
start in-process "$SEGREDUCE_BIN/in_process_test"
start example "$SEGREDUCE_BIN/in_process_example"
start pool "$SEGREDUCE_BIN/pool_test" --gtest_filter='Gpu*'
shards client 2 "$SEGREDUCE_BIN/client_test"
start pytest python -m pytest -q -n 8 tests/python tests/manual tests/scenarios tests/e2e/cli tests/e2e/server
wait

# Some tests fail a call on purpose, hence the flag. racecheck is slow, so it gets the tests that
# are made to reach every use of shared memory.
step "compute-sanitizer"
sanitizer=(compute-sanitizer --error-exitcode 1 --report-api-errors no)
shards memcheck 6 "${sanitizer[@]}" "$SEGREDUCE_BIN/contract_test" --gtest_filter='*/cuda:-Observers.*'
start memcheck-pieces "${sanitizer[@]}" "$SEGREDUCE_BIN/pool_test" --gtest_filter='Gpu*Pieces*'
start memcheck-in-process "${sanitizer[@]}" "$SEGREDUCE_BIN/in_process_test"
shards racecheck 8 "${sanitizer[@]}" --tool racecheck "$SEGREDUCE_BIN/contract_test" \
  --gtest_filter='Tiles.*/cuda:Lookups.*/cuda:BagEdges.*/cuda:Property.Floats/cuda'
start synccheck "${sanitizer[@]}" --tool synccheck "$SEGREDUCE_BIN/contract_test" \
  --gtest_filter='Lookups.*/cuda:BagEdges.*/cuda:Tiles.*/cuda'
# After a bad access the sanitizer ends the daemon's CUDA context, and so the test fails.
mkdir "$logs/bin"
ln -s "$PWD/scripts/sanitized-server.sh" "$logs/bin/segreduce-server"
start memcheck-local-socket env SEGREDUCE_BIN="$logs/bin" SANITIZED="$SEGREDUCE_BIN/segreduce-server" \
  python -m pytest -q tests/e2e/server/test_local_clients_that_misbehave.py -k rewrites_its_region
wait

status=0
for log in "$logs"/*.log; do
  step "$(basename "$log" .log)"
  if [[ -f ${log%.log}.passed ]]; then
    tail -n 2 "$log"
  else
    cat "$log"
    status=1
  fi
done
((status == 0)) || die "some tests failed"
step "All passed"
