#!/usr/bin/env bash
# usage: image-install.sh DIRECTORY
# The image's runtime stage. Installs what image-build.sh left in DIRECTORY.
source "$(dirname "$0")/common.sh"

scripts/install-packages.sh "$1/packages.txt"
apt-get clean
rm -rf /var/lib/apt/lists/*
install "$1"/bin/* /usr/local/bin/
