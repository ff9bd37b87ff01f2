#!/usr/bin/env bash
# usage: install-packages.sh LIST...
# Installs what is missing of the packages in each LIST, a file with one name on each line.
source "$(dirname "$0")/common.sh"
source scripts/apt.sh

names=$(sed 's/#.*//' "$@" | xargs)
read -ra packages <<<"$names"

if ! is_supported_system; then
  step "Packages are installed only on Debian 12 and Ubuntu 24.04. Here, provide the equivalents of:"
  fold -s -w 100 <<<"$names" >&2
  exit 0
fi

missing=()
for package in "${packages[@]}"; do
  # shellcheck disable=SC2016
  states=$(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null || true)
  grep -qx installed <<<"$states" || missing+=("$package")
done
if ((${#missing[@]} > 0)); then
  step "Installing ${missing[*]}"
  apt_update
  apt_get install --yes --no-install-recommends "${missing[@]}" >/dev/null
fi
