#!/bin/sh
# The HTTP API, as any language would use it. Needs `pedelec` and `curl` on the PATH. It works in a temporary directory.
set -eu

directory=$(mktemp -d)
cd "$directory"
export PEDELEC_HOME="$directory/state"
mkdir -p workspaces/north
echo '[{"km": 12}, {"km": 30}]' > workspaces/north/rides.json

mkfifo address
pedelec serve --port 0 --workspace-root workspaces > address 2> service.log &
service=$!
trap 'kill $service && wait $service; rm -rf "$directory"' EXIT
read -r url < address || { cat service.log >&2; exit 1; }
token=$(pedelec token --workspace workspaces/north)

post() {
  curl -sS --noproxy '*' -w 'status %{http_code}\n' "$url$1" \
    -H "Authorization: Bearer $token" -H "Content-Type: application/json" --data-binary @-
}

echo "# A call: JSON in, JSON out"
post /v1/call <<'JSON'
{"workspace": "north", "script": "export default ({ km }) => ({ wh: km * 15 })", "input": {"km": 42}}
JSON

echo "# A run: its output and exit code"
post /v1/run <<'JSON'
{"workspace": "north", "script": "console.log(Deno.readTextFileSync(Deno.args[0]).length)", "args": ["rides.json"]}
JSON

echo "# A failure: this token opens no other Workspace"
post /v1/run <<'JSON'
{"workspace": "south", "script": ""}
JSON
