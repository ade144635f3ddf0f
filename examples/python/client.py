#!/usr/bin/env python3
"""Calls a service over HTTP with the standard library only.

Start one with `pedelec serve`, and then run:

    PEDELEC_TOKEN=$(pedelec token) python3 client.py WORKSPACE
"""

import json
import os
import sys
import uuid
from collections.abc import Iterator
from http.client import HTTPResponse
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

SERVICE_URL = os.environ.get("PEDELEC_URL", "http://127.0.0.1:7335").rstrip("/")
# Longer than the service's default timeoutMs.
TIMEOUT_SECONDS = 90

SUM_SCRIPT = """
export default async ({ path }: { path: string }) => {
  const rows = (await Deno.readTextFile(path)).trim().split("\\n").slice(1);
  return rows.reduce((total, row) => total + Number(row.split(",")[1]), 0);
};
"""


class PedelecError(Exception):
    """A failure that the service reported. Distinguish failures by `code`."""

    def __init__(self, error: dict[str, Any]) -> None:
        super().__init__(f"{error['code']}: {error['message']}")
        self.code: str = error["code"]


def send_request(
    method: str, path: str, body: dict[str, Any] | bytes | None = None, headers: dict[str, str] | None = None
) -> HTTPResponse:
    """Sends `body` as JSON unless it is bytes. Raises PedelecError for the service's error responses."""
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    request_headers = {
        "Authorization": f"Bearer {os.environ['PEDELEC_TOKEN']}",
        "Content-Type": "application/json" if isinstance(body, dict) else "application/octet-stream",
        **(headers or {}),
    }
    try:
        return urlopen(Request(SERVICE_URL + path, data, request_headers, method=method), timeout=TIMEOUT_SECONDS)
    except HTTPError as response:
        if response.headers.get_content_type() != "application/json":
            raise
        raise PedelecError(json.load(response)["error"]) from None


def fetch_result(
    method: str, path: str, body: dict[str, Any] | bytes | None = None, headers: dict[str, str] | None = None
) -> Any:
    with send_request(method, path, body, headers) as response:
        return json.load(response)["result"]


def stream_run(body: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yields the name and data of each stdout and stderr event, and last of the result event."""
    with send_request("POST", "/v1/run", body, {"Accept": "text/event-stream"}) as response:
        event_name = ""
        for line in response:
            field, _, value = line.decode().rstrip("\n").partition(": ")
            if field == "event":
                event_name = value
            elif field == "data" and event_name == "error":
                raise PedelecError(json.loads(value)["error"])
            elif field == "data":
                yield event_name, json.loads(value)
        if event_name != "result":
            raise ConnectionError("The event stream ended before the run's result.")


def wait_for_run(run_id: str) -> dict[str, Any]:
    while True:
        run = fetch_result("GET", f"/v1/runs/{run_id}?waitMs=30000")
        if run["state"] in ("completed", "failed"):
            return run


def main(workspace: str) -> None:
    query = urlencode({"workspace": workspace})
    file_name = f"rides-{uuid.uuid4()}.csv"
    file_url = f"/v1/files/{quote(file_name)}?{query}"
    fetch_result("PUT", file_url, b"bike,km\nnorth-1,12\nharbour-2,30\n")

    sum_request = {"workspace": workspace, "script": SUM_SCRIPT, "input": {"path": file_name}}
    print("call:", fetch_result("POST", "/v1/call", sum_request))

    for event_name, data in stream_run({"workspace": workspace, "script": "console.log('charging')"}):
        if event_name == "stdout":
            print("stream:", data, end="")

    # Repeating a submission with its key, as after a lost response, starts no second run.
    headers = {"Idempotency-Key": str(uuid.uuid4())}
    run_id = fetch_result("POST", "/v1/runs", sum_request, headers)["runId"]
    print("same run:", fetch_result("POST", "/v1/runs", sum_request, headers)["runId"] == run_id)
    print("submit:", wait_for_run(run_id)["result"]["value"])

    fetch_result("DELETE", file_url)
    try:
        send_request("GET", file_url)
    except PedelecError as error:
        print("deleted:", error.code)

    print("runs:", sum(entry["runs"] for entry in fetch_result("GET", f"/v1/usage?{query}")))


if __name__ == "__main__":
    if len(sys.argv) != 2 or "PEDELEC_TOKEN" not in os.environ:
        sys.exit(__doc__)
    main(sys.argv[1])
