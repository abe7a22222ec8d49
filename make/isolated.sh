#!/bin/sh
# isolated.sh COMMAND...: runs it with no network but loopback, and ends every process that it leaves.
exec unshare --map-root-user --net --pid --fork --kill-child --mount-proc \
  sh -c 'PATH=$PATH:/usr/sbin ip link set lo up && "$@"; exit' isolated "$@"
