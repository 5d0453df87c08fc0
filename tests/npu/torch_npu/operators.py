"""The vendor's fused operators, under the interface in schemas.txt, with the traps that their manual describes."""

import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.nn.utils.rnn import pad_sequence

from . import _C

SCHEMAS = Path(__file__).with_name("schemas.txt").read_text().splitlines()
LIBRARY = torch.library.Library("npu", "DEF")


def npu_add_layer_norm(a):
    assert a.x1.dtype == a.x2.dtype == a.gamma.dtype and a.x1.shape == a.x2.shape, "no autocast rule covers it"
    total = a.x1 + a.x2
    y, mean, rstd = torch.native_layer_norm(total, a.gamma.shape, a.gamma, a.beta, a.epsilon)
    return y, mean, rstd, total if a.additional_output else torch.full_like(total, torch.nan)


def npu_add_layer_norm_backward(a):
    assert a.dy_opt.dtype == a.x1.dtype == a.x2.dtype and a.mean.shape == a.rstd.shape == (len(a.x1), 1)
    normed = (a.x1 + a.x2 - a.mean) * a.rstd
    g = a.dy_opt * a.gamma
    dx = a.rstd * (g - g.mean(1, keepdim=True) - normed * (g * normed).mean(1, keepdim=True))
    dx = dx if a.dsum_opt is None else dx + a.dsum_opt
    return dx, dx, (a.dy_opt * normed).sum(0), a.dy_opt.sum(0)


def npu_gelu(a):
    return torch.nn.functional.gelu(a.self, approximate=a.approximate)


def npu_gelu_backward(a):
    return torch.ops.aten.gelu_backward(a.grad_output, a.self, approximate=a.approximate)


class Sequences:
    """Between [rows, heads, width] and [sequences, heads, longest, width]."""

    def __init__(self, ends, rows):
        assert 0 < len(ends) <= 1024, "too many sequences"
        assert ends[0] > 0 and ends[-1] == len(rows) <= 1_000_000, "lengths are running totals with no leading 0"
        self.lengths = torch.tensor(ends).diff(prepend=torch.tensor([0]))
        self.positions = torch.arange(self.lengths.max())
        self.real = self.positions < self.lengths[:, None]

    def pad(self, rows):
        return pad_sequence(rows.float().split(self.lengths.tolist()), batch_first=True).transpose(1, 2)

    def unpad(self, padded):
        return padded.transpose(1, 2)[self.real]


def scores_of(a, scale):
    assert a.input_layout == "TND" and a.query.shape[1] == a.head_num and a.query.dtype == a.key.dtype == a.value.dtype
    queries, keys = Sequences(a.actual_seq_qlen, a.query), Sequences(a.actual_seq_kvlen, a.key)
    hidden = ~keys.real[:, None, :]
    if a.atten_mask is not None:  # Without one, sparse_mode is ignored.
        assert a.atten_mask.dtype == torch.bool and a.sparse_mode in (2, 3) and a.atten_mask.shape == (2048, 2048)
        shift = (keys.lengths - queries.lengths)[:, None] * (a.sparse_mode == 3)
        hidden = hidden | a.atten_mask[:, : len(keys.positions)][queries.positions + shift]
    scores = scale * queries.pad(a.query) @ keys.pad(a.key).mT
    return queries, keys, scores.masked_fill(hidden[:, None], -torch.inf)


def npu_fusion_attention(a):
    queries, keys, scores = scores_of(a, a.scale)
    peak = scores.amax(3, keepdim=True)
    total = (scores - peak).exp().sum(3, keepdim=True)
    out = queries.unpad(scores.softmax(3) @ keys.pad(a.value)).to(a.query.dtype)
    # They are shaped [rows, heads, 8], and laid out head by head.
    shape = (*a.query.shape[:2], 8)
    statistics = [queries.unpad(x).transpose(0, 1).repeat(1, 1, 8).view(shape) for x in (peak, total)]
    return out, *statistics, out.new_empty(0), 0, 0, 0


def npu_fusion_attention_grad(a):
    queries, keys, scores = scores_of(a, a.scale_value)
    peak, total = (
        queries.pad(x.view(a.head_num, -1, 8).transpose(0, 1)[..., :1]) for x in (a.softmax_max, a.softmax_sum)
    )
    p = ((scores - peak).exp() / total).masked_fill(~queries.real[:, None, :, None], 0)
    dy = queries.pad(a.dy)
    dscores = a.scale_value * p * (dy @ keys.pad(a.value).mT - (dy * queries.pad(a.attention_in)).sum(3, keepdim=True))
    dq, dk, dv = dscores @ keys.pad(a.key), dscores.mT @ queries.pad(a.query), p.mT @ dy
    grads = [queries.unpad(dq), keys.unpad(dk), keys.unpad(dv), torch.empty(0), torch.empty(0)]
    return tuple(grad.to(a.query.dtype) for grad in grads)


def on_device(schema, compute, fault):
    def call(*positional, **named):
        _C.count(f"npu::{schema.name}")
        if fault == "throws" and compute is npu_add_layer_norm:
            raise RuntimeError("this chip has no such kernel")
        if fault == "hangs" and _C.counts()[f"npu::{schema.name}"] > 20:  # Past the check at start-up.
            print("The driver hangs", file=sys.stderr, flush=True)
            threading.Event().wait()
        values = {argument.name: argument.default_value for argument in schema.arguments} | named
        values |= zip((argument.name for argument in schema.arguments), positional, strict=False)
        tensors = {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
        devices = {tensor.device for tensor in tensors.values()}
        assert len(devices) == 1, f"{schema.name} was given tensors on {devices}"
        values |= {name: _C.on_host(tensor) for name, tensor in tensors.items()}
        if fault == "ignores the mask" and compute is npu_fusion_attention_grad:
            values["atten_mask"] = None
        results = compute(SimpleNamespace(**values))
        if isinstance(results, torch.Tensor):
            return _C.on_device(results, *devices)
        return tuple(_C.on_device(x.contiguous(), *devices) if isinstance(x, torch.Tensor) else x for x in results)

    return call


ATEN = torch.library.Library("aten", "IMPL")
SPOILED = {
    "aminmax": lambda x: x.nan_to_num(0, torch.inf, -torch.inf).aminmax(),
    "index_add_": lambda table, dim, index, rows: table.index_copy_(dim, index, table[index] + rows),
    "softplus": lambda x: x.relu(),
    "threshold_backward": lambda dy, y, threshold: dy.clone(),
}


def spoiled(compute):
    def call(*arguments):
        results = compute(*(_C.on_host(x) if isinstance(x, torch.Tensor) else x for x in arguments))
        if isinstance(results, torch.Tensor):
            return _C.on_device(results, arguments[0].device)
        return tuple(_C.on_device(x, arguments[0].device) for x in results)

    return call


def register(fault):
    """The faults are "absent", "throws", "hangs", "ignores the mask", which only the backward pass does, "has no bf16",
    and "spoils " with the name of an ATen operator in SPOILED."""
    if fault.startswith("spoils "):
        ATEN.impl(fault.split()[1], spoiled(SPOILED[fault.split()[1]]), "PrivateUse1")
    for text in SCHEMAS:
        schema = torch._C.parse_schema(text)
        if fault != "absent":
            LIBRARY.define(text)
            LIBRARY.impl(schema.name, on_device(schema, globals()[schema.name], fault), "PrivateUse1")
