#!/bin/bash
# fresh_root.sh TARGET...: runs `make TARGET` for each, on a copy of the tracked files, in a new Debian
# root that has only Python, make and g++. Needs root and debootstrap; DEBIAN_SUITE names the release.
set -euo pipefail
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

# ca-certificates is what python3 recommends. python3-venv and python3-dev stay out.
debootstrap --variant=minbase --include=python3,ca-certificates,make,g++ \
  "${DEBIAN_SUITE:-bookworm}" "$root" | tail -n 1
mkdir "$root/project"
git ls-files -z | tar --null --files-from=- --create | tar --extract --directory="$root/project"

# The root reaches registries as this machine does, and gets nothing else from it.
cp --dereference /etc/hosts "$root/etc/"
cp --dereference /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
mapfile -t variables < <(env | grep -iE \
  '^(HF_(ENDPOINT|HUB_.*(TIMEOUT|XET))|PIP_(CERT|INDEX_URL|.*TIMEOUT)|SSL_CERT_FILE|REQUESTS_CA_BUNDLE|(https?|no)_proxy)=')

# The mounts exist only in this namespace, and so are gone before the root is deleted.
unshare --mount --pid --fork --kill-child --mount-proc="$root/proc" sh -ec '
  mount --rbind /dev "$0/dev"
  mount --rbind /sys "$0/sys"
  exec chroot "$0" "$@"' "$root" \
  env -i HOME=/root LANG=C.UTF-8 PATH=/usr/sbin:/usr/bin "${variables[@]}" \
  sh -ec 'cd /project; for target; do make "$target"; done' sh "$@"
