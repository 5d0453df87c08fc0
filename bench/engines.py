"""One tower of an open_clip model, run by each of the peers at its best."""

import os
from collections.abc import Callable
from pathlib import Path

import torch

Encoder = Callable[[torch.Tensor], torch.Tensor]
THREADS = len(os.sched_getaffinity(0))


class Tower(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: torch.nn.Module, kind: str) -> None:
        super().__init__()
        self.model = model
        self.kind = kind

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return getattr(self.model, f"encode_{self.kind}")(inputs, normalize=True)


def made_once(path: Path, make: Callable[[Path], object]) -> Path:
    """`make` may write more files beside the one that it is given."""
    done = path.with_name(path.name + ".done")
    if not done.exists():
        make(path)
        done.touch()
    return path


def exported(tower: Tower, example: torch.Tensor, stem: Path) -> Path:
    """With a fixed batch size, which lets the engines fold every shape."""
    torch.backends.mha.set_fastpath_enabled(False)  # ONNX has no form of that fused operator.
    path = Path(f"{stem}-{tower.kind}-{len(example)}.onnx")
    return made_once(path, lambda to: torch.onnx.export(tower, (example,), to, input_names=["x"], dynamo=False))


def onnx_runtime(path: Path, int8: bool) -> Encoder:
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    def quantize(to: Path) -> None:
        quantize_dynamic(path, to, op_types_to_quantize=["MatMul", "Gemm"], per_channel=True, reduce_range=True)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(
        made_once(path.with_suffix(".int8.onnx"), quantize) if int8 else path, options
    )
    return lambda inputs: torch.from_numpy(session.run(None, {"x": inputs.numpy()})[0])


def open_vino(path: Path, precision: str, example: torch.Tensor) -> Encoder:
    import openvino

    core = openvino.Core()

    def quantize(to: Path) -> None:
        import nncf

        data = nncf.Dataset([example.numpy()])
        model = nncf.quantize(core.read_model(path), data, model_type=nncf.ModelType.TRANSFORMER, subset_size=1)
        openvino.save_model(model, to, compress_to_fp16=False)

    settings: dict[str, object] = {"INFERENCE_NUM_THREADS": THREADS}
    if precision == "int8":  # Between the products it then picks bf16 where that is faster, as diptych does.
        path = made_once(path.with_suffix(".int8.xml"), quantize)
    else:
        settings["INFERENCE_PRECISION_HINT"] = "f32" if precision == "fp32" else "bf16"
    model = core.compile_model(path, "CPU", settings)
    return lambda inputs: torch.from_numpy(model(inputs.numpy())[0])


def make_encoder(engine: str, tower: Tower, example: torch.Tensor, stem: Path, precision: str) -> Encoder:
    """`example` is a real batch, and converted models are kept in files that start with `stem`."""
    if engine == "ONNX Runtime":
        return onnx_runtime(exported(tower, example, stem), precision == "int8")
    if engine == "OpenVINO":
        return open_vino(exported(tower, example, stem), precision, example)
    # Freezing lets the compiler pack the weights once.
    encoder: Encoder = torch.compile(tower, options={"freezing": True}) if engine == "open_clip compiled" else tower
    mixed: Encoder = torch.autocast("cpu", torch.bfloat16, enabled=precision == "amp_bf16")(encoder)
    return lambda inputs: mixed(inputs).float()
