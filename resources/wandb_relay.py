"""Runs in a child of `diptych train`, and hands its lines of JSON to the Weights & Biases client."""

import json
import os
import signal
import sys

# The job decides when this ends, after its last save.
for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
    signal.signal(number, signal.SIG_IGN)
sys.path = [folder for folder in sys.path if folder]  # The client keeps its logs in ./wandb.

try:
    import wandb
except Exception as error:
    print(f"{sys.executable} cannot import it ({error})", flush=True)
    sys.exit(1)
print("ready", flush=True)
os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

if settings := sys.stdin.readline():
    run = wandb.init(**json.loads(settings), resume="allow")
    status = 1
    for line in sys.stdin:
        message = json.loads(line)
        if "status" in message:
            status = message["status"]
        else:
            run.log(message["values"], step=message["step"])
    run.finish(exit_code=status)
