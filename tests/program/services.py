"""Real servers on loopback, for as long as a test needs them."""

import contextlib
import json
import os
import shutil
import socket
import subprocess

from helpers import ROOT, need
from jobs import free_port, wait_until

SERVICES = ROOT / ".deps/services/bin"
WITH_SERVICES = {"PATH": f"{SERVICES}:{os.environ['PATH']}"}


@contextlib.contextmanager
def daemon(folder, *command, env=None):
    with open(folder / "daemons.log", "a") as log:
        process = subprocess.Popen(
            list(map(str, command)), stdout=log, stderr=log, cwd=folder, env=os.environ | (env or {})
        )
    try:
        yield
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def slurm(folder):
    """A cluster of two nodes. Gives a function that runs one of its commands and returns the output."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    has_slurm = all(shutil.which(name, path=path) for name in ["slurmctld", "slurmd", "sbatch"])
    need(os.geteuid() == 0 and has_slurm, "root, and the packages slurmctld, slurmd and slurm-client")
    settings = f"""
        ClusterName=test
        SlurmctldHost={socket.gethostname().split(".")[0]}(127.0.0.1)
        SlurmctldPort={free_port()}
        SlurmUser=root
        AuthType=auth/none
        CredType=cred/none
        ProctrackType=proctrack/linuxproc
        TaskPlugin=task/none
        MpiDefault=none
        SlurmdParameters=config_overrides
        CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
        SchedulerParameters=sched_interval=1,batch_sched_delay=0
        StateSaveLocation={folder}/state
        SlurmdSpoolDir={folder}/%n
        SlurmctldPidFile={folder}/controller.pid
        SlurmdPidFile={folder}/%n.pid
        NodeName=node01 NodeHostname=node01 NodeAddr=127.0.0.1 Port={free_port()} CPUs=2
        NodeName=node02 NodeHostname=node02 NodeAddr=127.0.0.1 Port={free_port()} CPUs=2
        PartitionName=all Nodes=ALL Default=YES State=UP
    """
    (folder / "slurm.conf").write_text("".join(line.strip() + "\n" for line in settings.splitlines()))
    env = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": path}

    def command(*words, cwd=folder, **variables):
        result = subprocess.run(
            list(map(str, words)),
            env=os.environ | env | variables,
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == 0, result.stderr + (folder / "daemons.log").read_text()
        return result.stdout.strip()

    with contextlib.ExitStack() as stack:
        stack.enter_context(daemon(folder, "slurmctld", "-D", env=env))
        for node in ["node01", "node02"]:
            stack.enter_context(daemon(folder, "slurmd", "-D", "-N", node, env=env))
        wait_until(lambda: command("sinfo", "--noheader", "--format=%T %D") == "idle 2", pause=0.2)
        try:
            yield command
        finally:
            command("scancel", "--partition=all")
            wait_until(lambda: command("squeue", "--noheader") == "", pause=0.2)


@contextlib.contextmanager
def seaweedfs(folder):
    """An S3 server with the bucket `bucket`. Gives the environment in which `aws` uses it, and nothing else."""
    identity = {"name": "test", "credentials": [{"accessKey": "key", "secretKey": "secret"}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ["master", "volume", "filer", "s3"] for kind in ["", ".grpc"]
    }
    flags = [f"-{name}={port}" for name, port in ports.items()]
    flags += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-dir=."]
    flags += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-master.raftHashicorp", "-volume.max=50"]
    env = WITH_SERVICES | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": "key",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }
    with daemon(folder, SERVICES / "weed", "server", *flags):
        wait_until(lambda: aws(env, "mb", "s3://bucket", check=False).returncode == 0)
        wait_until(lambda: aws(env, "cp", folder / "s3.json", "s3://bucket/ready", check=False).returncode == 0)
        yield env


def aws(env, *words, check=True):
    command = [SERVICES / "aws", "s3", *map(str, words)]
    result = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0 or not check, result.stderr
    return result
