"""What the library asks of devices whose settings only their Python packages offer."""

import torch


def has_bf16(device_name: str) -> bool:
    device = torch.device(device_name)
    module = torch.get_device_module(device)
    if not hasattr(module, "is_bf16_supported"):
        return False
    with torch.accelerator.device_index(device.index):  # Asking may start the current device.
        return bool(module.is_bf16_supported())


def use_true_fp32(device_name: str) -> None:
    if torch.device(device_name).type == "npu":
        torch.npu.conv.allow_hf32 = False
        torch.npu.matmul.allow_hf32 = False
