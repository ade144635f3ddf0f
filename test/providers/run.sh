#!/bin/sh
# Runs the provider tests with no network but loopback, and with no variable or file of the user's.
# The arguments go to Vitest.
set -eu
directory=$(cd "$(dirname "$0")" && pwd)
# Not in /tmp, where Codex refuses to create its helper programs.
home=$(mktemp -d /var/tmp/pedelec-providers-XXXXXX)
trap 'rm -rf "$home"' EXIT
search_path="$directory/programs/node_modules/.bin:$(dirname "$(command -v node)"):/usr/bin:/bin:/usr/sbin:/sbin"
cd "$directory/../.."
npm ls --prefix "$directory/programs"
env -i NO_COLOR=1 HOME="$home" PATH="$search_path" unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh \
  node node_modules/vitest/vitest.mjs run --config "$directory/vitest.config.ts" "$@"
