# shellcheck shell=bash
# Sourced, after common.sh, by the scripts that use the distribution's packages.

# Whether this is a distribution whose package names we know.
is_supported_system() {
  # shellcheck source=/dev/null
  [[ -r /etc/os-release && $(. /etc/os-release && echo "$ID ${VERSION_ID:-}") =~ \
    ^(debian 12|ubuntu 24\.04)$ ]]
}

apt_get() {
  local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq
    -o Acquire::Retries=3 -o DPkg::Lock::Timeout=120 -o Dpkg::Use-Pty=0 "$@")
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "installing packages needs root, and there is no sudo"
    command=(sudo "${command[@]}")
  fi
  "${command[@]}" </dev/null
}

# One unreachable third-party source must not stop packages that come from the others.
apt_update() { apt_get update || echo "warning: apt-get update failed; using the old lists" >&2; }
