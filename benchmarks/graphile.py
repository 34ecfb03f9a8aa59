"""Graphile Worker, the fastest PostgreSQL queue that we know. It is left out where Node.js is absent."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

VERSION = "0.17"
FOLDER = Path(sys.prefix, "graphile")


def is_available() -> bool:
    return bool(shutil.which("node") and shutil.which("npm"))


def run(scenario: str, **arguments: object) -> dict:
    if not FOLDER.exists():
        command = ["npm", "install", "--silent", "--prefix", FOLDER, f"graphile-worker@{VERSION}"]
        subprocess.run(command, check=True, stdout=sys.stderr)
    command = ["node", Path(__file__).with_suffix(".cjs"), json.dumps({"scenario": scenario, **arguments})]
    variables = os.environ | {"NODE_PATH": str(FOLDER / "node_modules")}
    return json.loads(subprocess.check_output(command, env=variables))
