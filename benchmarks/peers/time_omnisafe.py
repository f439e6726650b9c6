"""One collect and update of OmniSafe, on its defaults: ALGORITHM TASK WORKERS THREADS [LEARNERS]"""

import csv
import json
import multiprocessing
import os
import socket
import sys
from pathlib import Path

import omnisafe
from torch import distributed

STEPS = 20_000  # its collect


def learn(rank, algorithm, task, workers, threads, learners):
    if learners > 1:
        # As under its `parallel`, but without torchrun, whose server would listen beyond loopback.
        os.environ.update(MASTER_ADDR="127.0.0.1", IN_DIST="1", GLOO_SOCKET_IFNAME=socket.if_indextoname(1))
        distributed.init_process_group("gloo", Path("store").absolute().as_uri(), world_size=learners, rank=rank)
    sizes = {
        "total_steps": STEPS,
        "vector_env_nums": workers // learners,
        "torch_threads": threads,
        "parallel": learners,
    }
    omnisafe.Agent(
        {"ppo-lag": "PPOLag", "cpo": "CPO"}[algorithm], task, custom_cfgs={"train_cfgs": sizes}
    ).agent.learn()


if __name__ == "__main__":
    layout = [*map(int, sys.argv[3:]), 1][:3]
    ranks = [multiprocessing.Process(target=learn, args=(at, *sys.argv[1:3], *layout)) for at in range(layout[2])]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    (row,) = csv.DictReader(next(Path().rglob("progress.csv")).read_text().splitlines())
    print(json.dumps([STEPS, float(row["Time/Epoch"])]))
