"""The `diptych` command, in a process that has PyTorch's device plug-ins and process groups."""

import os
import signal
import sys
from datetime import timedelta
from typing import NoReturn

from diptych._library import native


def make_backend(
    name: str, device_name: str, store: object, rank: int, ranks: int, timeout_seconds: float, groups: list[list[int]]
) -> object:
    """Called by the library: for the whole job after the rendezvous at `store`, and later to split it into `groups`."""
    import torch
    import torch.distributed as dist

    device = torch.device(device_name)
    name = name or dist.get_default_backend_for_device(device)
    timeout = timedelta(seconds=timeout_seconds)
    if groups:
        own, _ = dist.new_subgroups_by_enumeration(groups, timeout=timeout, backend=name)
        return own._get_backend(device)
    dist.init_process_group(
        name,
        store=store,
        rank=rank,
        world_size=ranks,
        timeout=timeout,
        device_id=device if device.type == "cuda" else None,  # NCCL would guess it from the rank.
    )
    return dist.group.WORLD._get_backend(device)


def main() -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's own handler could not run before the command had ended.
    try:
        library = native()
    except (ImportError, RuntimeError) as error:
        sys.exit(" ".join(f"error: {error} {error.__cause__ or ''}".split()))
    status = library.run_program([os.fsencode(argument) for argument in sys.argv[1:]])

    import torch.distributed as dist

    if dist.is_initialized():
        dist.destroy_process_group()
    sys.exit(status)
