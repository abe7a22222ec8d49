#!/bin/sh
# create_venv.sh PYTHON FOLDER: makes a virtual environment that has pip.
set -eu
if "$1" -c 'import ensurepip' 2>/dev/null; then
  exec "$1" -m venv "$2"
fi

# Debian and Ubuntu keep ensurepip in python3-venv. apt fetches their wheel of pip for any user.
"$1" -m venv --without-pip "$2"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
[ "$(id -u)" != 0 ] || chown _apt "$scratch" || true # under root, apt downloads as this user
if ! (cd "$scratch" && apt-get -qq download python3-pip-whl && dpkg-deb --extract ./*.deb .); then
  echo "$1 cannot install pip: install Debian's python3-venv, or name another Python in PYTHON" >&2
  exit 1
fi
wheel=$(echo "$scratch"/usr/share/python-wheels/pip-*.whl)
"$2/bin/python" "$wheel/pip" install --quiet --no-index "$wheel"
