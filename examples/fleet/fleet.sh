#!/bin/sh
# A service, a Thread for each depot and a batch, all set up by pedelec.json.
# Needs `pedelec` and `pedelec-ts-runtime` on the PATH. It works on a temporary copy of this directory.
set -eu

fleet=$(mktemp -d)
cp "$(dirname "$0")/pedelec.json" "$(dirname "$0")/rides.ts" "$fleet"
cd "$fleet"
export PEDELEC_CONFIG="$fleet/pedelec.json"

mkdir -p workspaces/north workspaces/south
echo '[{"km": 12}, {"km": 30}]' > workspaces/north/rides.json
echo '[{"km": 7}]' > workspaces/south/rides.json

# The service prints its address once it listens, and logs on stderr.
mkfifo address
pedelec serve > address 2> service.log &
service=$!
trap 'kill $service && wait $service; rm -rf "$fleet"' EXIT
read -r url < address || { cat service.log >&2; exit 1; }

echo "# Each Agent gets the address, and a token for its own Thread"
for depot in north south; do
  thread=$(pedelec thread create --workspace "workspaces/$depot")
  token=$(pedelec token --thread-id "$thread")
  PEDELEC_URL=$url PEDELEC_TOKEN=$token pedelec-ts-runtime --thread-id "$thread" run - -- "$depot" <<'SCRIPT'
import { totalKm } from "rides";
console.log(`${Deno.args[0]}: ${totalKm(JSON.parse(Deno.readTextFileSync("rides.json")))} km`);
SCRIPT
done
pedelec thread list

echo "# One job in each Workspace"
for depot in north south; do
  printf '{"id":"%s","workspace":"%s","script":"console.log(Deno.statSync(`rides.json`).size)"}\n' $depot $depot
done | pedelec batch - --url "$url" --workspace workspaces --strict

echo "# The service's counters"
pedelec stats
