#!/usr/bin/env bash
# usage: demo.sh [CMAKE_OPTION...]
source "$(dirname "$0")/common.sh"

scripts/build.sh "$@"
scripts/show.sh build/bin
