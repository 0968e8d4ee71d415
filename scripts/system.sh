# shellcheck shell=bash
# What the scripts share: failing with a message, and installing from the system's package manager.

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

as_root() {
  if [[ $EUID == 0 ]]; then
    "$@"
  elif has sudo; then
    sudo "$@"
  else
    fail "there is no sudo; run \`$*\` as root, and then this script again"
  fi
}

# Takes the names of the packages for apt, dnf, apk, pacman and Homebrew, as one word list each.
# shellcheck disable=SC2086
install_system() {
  if has apt-get; then
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $1
  elif has dnf; then
    as_root dnf install -qy $2
  elif has apk; then
    as_root apk add -q $3
  elif has pacman; then
    as_root pacman -S --needed --noconfirm $4
  elif has brew; then
    brew install -q $5
  else
    fail "no known package manager is here; install $1, and run this script again"
  fi
}
