"""Sends prompts to Paddle Serving over HTTP, and prints their texts. It needs only Python."""

import argparse
import json
import sys
import urllib.request


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="+")
    parser.add_argument("--url", default="http://127.0.0.1:18080/generation/prediction")
    parser.add_argument("--options", default="{}", help="JSON, such as '{\"num_beams\": 4}'")
    arguments = parser.parse_args()

    body = {"key": ["inputs", "options"], "value": [json.dumps(arguments.texts), arguments.options]}
    with urllib.request.urlopen(arguments.url, json.dumps(body).encode()) as response:
        reply = json.load(response)
    if reply["err_no"]:  # the status is 200 even then
        sys.exit(f"error {reply['err_no']}: {reply['err_msg']}")
    for result in json.loads(dict(zip(reply["key"], reply["value"]))["results"]):
        print(result["text"])


if __name__ == "__main__":
    main()
