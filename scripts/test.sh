#!/usr/bin/env bash
# usage: test.sh [CMAKE_OPTION...]
source "$(dirname "$0")/common.sh"

scripts/install-packages.sh scripts/packages/{build,test}.txt
use_tools test
build_with_tests "$@"

# Both suites run even if the first fails, so that one run shows every failure.
status=0
step "C++ tests"
ctest --preset default --parallel "$(job_count)" || status=$?
step "Python and end-to-end tests"
SEGREDUCE_BIN=$PWD/build/bin python -m pytest || status=$?
exit "$status"
