"""Write hangdiag/capture/python/cpython/layouts.json from the headers of the given interpreters.

    python scripts/generate_layouts.py python3.14 python3.14t ...

Needs gcc. Versions that are not named keep their entries.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPTS = Path(__file__).parent
TABLE = SCRIPTS.parent / "hangdiag/capture/python/cpython/layouts.json"
DESCRIBE = "import sys, sysconfig; print('3.%d%s' % (sys.version_info[1], sys.abiflags), sysconfig.get_path('include'))"


def measure(python: str) -> tuple[str, dict[str, int]]:
    version, include = subprocess.check_output([python, "-c", DESCRIBE], text=True).strip().split(" ", 1)
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch, "layout")
        folders = [f"-I{include}{folder}" for folder in ("", "/internal", "/internal/mimalloc")]
        subprocess.run(["gcc", "-w", *folders, SCRIPTS / "layout.c", "-o", program], check=True)
        lines = subprocess.check_output([program], text=True).splitlines()
    return version, {name: int(value) for name, value in sorted(map(str.split, lines))}


if __name__ == "__main__":
    layouts = json.loads(TABLE.read_text()) if TABLE.exists() else {}
    layouts.update(map(measure, sys.argv[1:]))
    rows = (f"{json.dumps(version)}: {json.dumps(fields)}" for version, fields in layouts.items())
    TABLE.write_text("{\n" + ",\n".join(rows) + "\n}\n")
