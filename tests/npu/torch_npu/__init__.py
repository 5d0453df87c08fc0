"""Stands in for Ascend's torch_npu: see ../runtime.h. `make test` puts it together in build/npu.

PRETEND_NPU_COUNTS names a folder, where each process leaves what its device was asked to do. PRETEND_NPU_FAULT is one
of the faults in operators.py."""

import atexit
import json
import os
import types
from pathlib import Path

import torch
import torch.distributed as dist

from . import _C, operators

torch.utils.rename_privateuse1_backend("npu")
_C.start()
npu = types.ModuleType("torch.npu")
npu.is_available = lambda: True
npu.device_count = lambda: _C.DEVICES
npu.is_bf16_supported = lambda: os.environ.get("PRETEND_NPU_FAULT") != "has no bf16"
npu.conv, npu.matmul = types.SimpleNamespace(allow_hf32=True), types.SimpleNamespace(allow_hf32=False)
torch._register_device_module("npu", npu)
operators.register(os.environ.get("PRETEND_NPU_FAULT", ""))


def make_hccl(store, rank, ranks, timeout):
    options = dist.ProcessGroupGloo._Options()
    options._devices = [dist.ProcessGroupGloo.create_device("127.0.0.1")]
    options._timeout = timeout
    return _C.Hccl(dist.ProcessGroupGloo(store, rank, ranks, options))


dist.Backend.register_backend("hccl", make_hccl, devices=["npu"])


@atexit.register
def leave_counts():
    if npu.conv.allow_hf32 and "aten::convolution" in _C.counts():
        _C.count("convolutions in HF32")
    if (folder := os.environ.get("PRETEND_NPU_COUNTS")) and _C.counts():
        Path(folder, f"{os.getpid()}.json").write_text(json.dumps(_C.counts()))
