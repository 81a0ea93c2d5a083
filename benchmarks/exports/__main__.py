"""Run the benchmark in the peers' environment, which is installed if it is missing.

python -m benchmarks.exports [NETWORK | dpir]...
"""

import subprocess
import sys

from benchmarks.speed.peers import ENVIRONMENT, ROOT, WITH_PROXEDGE, install, with_threads

command = [install(ENVIRONMENT, WITH_PROXEDGE), "-m", "benchmarks.exports.table", *sys.argv[1:]]
sys.exit(subprocess.run(command, cwd=ROOT, env=with_threads(1), check=False).returncode)
