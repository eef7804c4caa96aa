"""The headline figures of docs/speed.md and docs/cluster.md, in about an hour.

    python bench/headline.py [--python PATH]

PATH is a Python that has the release to compare with. FastJM and JM are timed if R has them.
"""

import subprocess
import sys
from pathlib import Path

COMMANDS = [
    ["release.py", *sys.argv[1:]],
    ["speed.py", "peers_at_100000", "peers_at_10000", "peers_on_pbc", "hardware"],
    ["cluster.py", "--clustered", "100000", "1000000", "10000000"],
]

if __name__ == "__main__":
    for script, *arguments in COMMANDS:
        print(f"\n{script}\n", flush=True)
        subprocess.run([sys.executable, Path(__file__).parent / script, *arguments], check=True)
