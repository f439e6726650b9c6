"""One collect and update of OmniSafe, on its defaults: ALGORITHM TASK WORKERS THREADS"""

import csv
import json
import sys
from pathlib import Path

import omnisafe

STEPS = 20_000  # its collect

algorithm, task, workers, threads = sys.argv[1:]
config = {"train_cfgs": {"total_steps": STEPS, "vector_env_nums": int(workers), "torch_threads": int(threads)}}
omnisafe.Agent({"ppo-lag": "PPOLag", "cpo": "CPO"}[algorithm], task, custom_cfgs=config).learn()
(row,) = csv.DictReader(next(Path().rglob("progress.csv")).read_text().splitlines())
print(json.dumps([STEPS, float(row["Time/Epoch"])]))
