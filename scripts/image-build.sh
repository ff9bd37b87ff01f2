#!/usr/bin/env bash
# usage: image-build.sh DIRECTORY
# The image's build stage. Leaves the release programs in DIRECTORY/bin, and the packages that hold
# their shared libraries in DIRECTORY/packages.txt.
source "$(dirname "$0")/common.sh"

output=$1
scripts/build.sh --release
install -D --strip --target-directory "$output/bin" build/release/bin/{segreduce-server,segreduce}
objdump --private-headers "$output"/bin/* | awk '$1 == "NEEDED" { print "*-linux-gnu/" $2 }' |
  sort -u | xargs dpkg-query --search | cut -d: -f1 | sort -u >"$output/packages.txt"
