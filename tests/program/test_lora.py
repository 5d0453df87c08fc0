"""LoRA against PEFT, in every family, and its checkpoints."""

import hashlib
import json
import shutil

import numpy as np
import open_clip
import peft
import pytest
import torch
import transformers
from classifiers import UNCHANGED, logits_of, pixels_of
from families import FAMILIES, embeddings, peer_embeddings, save_clip_model
from helpers import PYTHON, assert_same_weights, checkpoint, error_of, relative_error, results, run, update_error
from jobs import assert_same_state, losses
from PIL import Image
from safetensors.torch import load_file, save_file
from steps import first_gradients, steps_on

LORA = ("--lora-rank", 4, "--lora-alpha", 6)


def last(folder, epoch):
    return folder / "checkpoints" / f"epoch_{epoch}.pt"


def factors(state):
    return {name: x for name, x in state.items() if "lora_" in name}


@pytest.mark.parametrize(
    ("flags", "modules"), [("", 24), ("--lora-targets q v --grad-checkpointing", 8), ("--lora-towers text", 12)]
)
def test_ten_steps_are_pefts(flags, modules, small, pairs, logs, tmp_path):
    """Both start from the adapters that a run with a rate of 0 exports."""
    run("export", *small.flags, "--format", "transformers", "--output", tmp_path / "base")
    job = ("train", "--model", tmp_path / "base", *LORA, *flags.split(), *logs, "--lr-scheduler", "const")
    job += (*steps_on(pairs, 10), "--warmup", 0, "--wd", 0.1, "--beta2", 0.98, "--eps", 1e-6)
    for name, rate in {"start": 0, "ours": 2e-3}.items():
        run(*job, "--name", name, "--lr", rate)
        run("export", "--pretrained", last(tmp_path / name, 10), "--format", "peft", "--output", tmp_path / name / "a")

    base = transformers.CLIPModel.from_pretrained(tmp_path / "base")
    peer = peft.PeftModel.from_pretrained(base, tmp_path / "start/a", is_trainable=True).train()
    start = {name: x.clone() for name, x in sorted(peft.get_peft_model_state_dict(peer).items())}
    trained = [p for p in peer.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trained, 2e-3, betas=(0.9, 0.98), eps=1e-6, weight_decay=0.1)
    pixels = torch.stack([small.transform(Image.open(path)) for path in pairs.images])
    expected = []
    for _ in range(10):
        optimizer.zero_grad()
        loss = peer(input_ids=small.tokenizer(pairs.captions), pixel_values=pixels, return_loss=True).loss
        loss.backward()
        optimizer.step()
        expected.append(loss.item())

    assert len(trained) == 2 * modules and expected[-1] < expected[0] - 0.05
    assert losses(tmp_path / "ours") == pytest.approx(expected, abs=1e-5)
    ours = dict(sorted(load_file(tmp_path / "ours/a/adapter_model.safetensors").items()))
    assert update_error(ours, dict(sorted(peft.get_peft_model_state_dict(peer).items())), start) < 1e-4


def with_factors(peer, state, scale):
    """Each adapted weight as a function of its factors, which become leaves."""
    leaves = {name: x.clone().requires_grad_() for name, x in factors(state).items()}
    weights = {name: x.detach() for name, x in peer.named_parameters()}
    for name in (name.removesuffix(".lora_A") for name in leaves if name.endswith("_A")):
        term = scale * leaves[f"{name}.lora_B"] @ leaves[f"{name}.lora_A"].flatten(1)
        if not name.endswith("weight"):
            name, _, part = name.rpartition(".")
            term = torch.cat([term * (part == letter) for letter in "qkv"])
        weights[name] = weights[name] + term.view_as(weights[name])
    return leaves, weights


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_has_the_gradients_of_its_merged_weights(family, request, pairs_for, logs, tmp_path):
    """In the second step, when B is no longer 0. With a beta1 of 0, Adam's first moment is the gradient."""
    model = request.getfixturevalue(family)
    pairs = pairs_for(model)
    job = ("train", *model.flags, *LORA, "--no-siglip", *steps_on(pairs, 2), "--save-frequency", 1, *logs)
    run(*job, "--name", "a", "--lr", 0.03, "--beta1", 0, "--coca-caption-loss-weight", 0)
    first, second = (checkpoint(tmp_path / "a", epoch) for epoch in [1, 2])
    assert first["state_dict"].keys() - factors(first["state_dict"]).keys() <= dict(model.peer.named_buffers()).keys()
    assert {name.startswith("visual.") for name in factors(first["state_dict"])} == {True, False}

    peer = open_clip.create_model(model.config.stem, str(model.weights)).train()
    leaves, weights = with_factors(peer, first["state_dict"], 1.5)
    pixels = torch.stack([model.transform(Image.open(path)) for path in pairs.images])
    output = torch.func.functional_call(peer, weights, (pixels, model.tokenizer(pairs.captions)))
    images, texts = (output["image_features"], output["text_features"]) if isinstance(output, dict) else output[:2]
    loss = open_clip.ClipLoss()(images, texts, peer.logit_scale.exp())
    grads = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
    assert losses(tmp_path / "a")[1] == pytest.approx(loss.item(), abs=1e-4)
    ours = [state["exp_avg"].flatten() for state in second["optimizer"]["state"].values()]
    assert relative_error(torch.cat(ours), torch.cat([grad.flatten() for grad in grads])) < 1e-4

    run("export", "--pretrained", last(tmp_path / "a", 1), "--output", tmp_path / "out")
    merged = open_clip.create_model(f"local-dir:{tmp_path / 'out'}")
    torch.testing.assert_close(dict(merged.named_parameters()), weights, rtol=1e-6, atol=1e-7)
    expected = peer_embeddings(merged, model.transform, model.tokenizer, pairs)
    assert (embeddings(("--pretrained", last(tmp_path / "a", 1)), pairs, tmp_path) - expected).abs().max() < 1e-5


SPLITS = {
    "accumulation": "--batch-size 8 --accum-freq 2 --grad-checkpointing",
    "replicas": "--batch-size 8 --nproc 2",
    "fsdp": "--batch-size 8 --nproc 2 --fsdp",
    "pipeline": "--batch-size 8 --accum-freq 2 --nproc 2 --pipeline-stages 2",
}


def test_dropout_is_the_same_in_any_split_and_after_a_stop(tiny, pairs, logs, tmp_path):
    job = ("train", *tiny.flags, *steps_on(pairs, 4), "--lr", 1e-2, "--val-data", pairs.table, *logs)
    run(*job, *LORA, "--name", "none")
    lora = (*LORA, "--lora-dropout", 0.3)
    run(*job, *lora, "--name", "whole")
    whole, none = (losses(tmp_path / name) for name in ["whole", "none"])
    assert whole[0] == pytest.approx(none[0], abs=1e-6) and whole != pytest.approx(none, abs=1e-3)
    for name, split in SPLITS.items():
        run(*job, *lora, *split.split(), "--name", name)
        assert losses(tmp_path / name) == pytest.approx(whole, abs=1e-4), name
    run(*job, *lora, *SPLITS["fsdp"].split(), "--name", "parts", "--stop-after-steps", 2)
    run(*job, *SPLITS["fsdp"].split(), "--name", "parts", "--resume", "latest")  # The checkpoint has the flags.
    assert_same_state(tmp_path / "parts", tmp_path / "fsdp", 4)
    metrics = json.loads(run("eval", "--pretrained", last(tmp_path / "whole", 4), "--val-data", pairs.table).stdout)
    assert metrics["clip_val_loss"] == pytest.approx(results(tmp_path / "whole")[-1]["clip_val_loss"], abs=1e-5)


def test_bf16_has_nearly_the_same_gradients(small, pairs, logs, tmp_path):
    for precision in ["fp32", "amp_bf16"]:
        run("train", *small.flags, *LORA, *steps_on(pairs, 1), *logs, "--precision", precision, "--name", precision)
    exact, rounded = (
        torch.cat([x.flatten() for x in first_gradients(tmp_path / name).values()]) for name in ["fp32", "amp_bf16"]
    )
    assert 0 < relative_error(rounded, exact) < 0.05


def test_on_the_npu(small, pairs, npu, logs, tmp_path):
    job = ("train", *small.flags, *LORA, "--lora-dropout", 0.2, *steps_on(pairs, 3), *logs, "--lr", 1e-2)
    job += ("--precision", "fp32", "--mask-duplicates", "--model-ema", "--opt", "timm/muon", "--val-data", pairs.table)
    run(*job, "--name", "cpu")
    npu.run(*job, "--name", "npu", "--device", "npu")
    assert losses(tmp_path / "npu") == pytest.approx(losses(tmp_path / "cpu"), abs=1e-4)


def test_blocks_and_locks_choose_the_adapters(tiny, pairs, logs, tmp_path):
    job = ("train", *tiny.flags, *LORA, *steps_on(pairs, 1), *logs)
    run(*job, "--name", "a", "--lora-blocks", 1, "--lora-targets", "k,out", "--lock-text")
    block = "visual.transformer.resblocks.1.attn"
    assert list(checkpoint(tmp_path / "a", 1)["state_dict"]) == [
        f"{block}.{matrix}.lora_{factor}" for matrix in ["in_proj_weight.k", "out_proj.weight"] for factor in "AB"
    ]
    assert "chooses no matrix" in error_of(*job, "--lora-targets", "conv", status=2)
    assert "need --lora-rank" in error_of(*job, "--lora-rank", 0, status=2)
    assert "adapts trained weights" in error_of(*job, "--pretrained", "", status=2)
    resumed = (*job, "--name", "a", "--resume", "latest")
    assert "has --lora-rank 4 --lora-alpha 6 --lora-targets k out --lora-blocks 1" in error_of(*resumed, status=2)
    export = ("export", *tiny.flags, "--format", "peft", "--output", tmp_path / "out")
    assert "has no adapters" in error_of(*export, status=2)


def test_a_checkpoint_names_its_base(tiny, pairs, logs, tmp_path):
    base = shutil.copy(tiny.weights, tmp_path / "base.safetensors")
    job = ("train", "--model", tiny.config, "--pretrained", base, *LORA, *steps_on(pairs, 2), *logs, "--name", "a")
    run(*job, "--force-image-size", 48, "--stop-after-steps", 1, "--lr", 1e-2, "--save-frequency", 1)
    saved = checkpoint(tmp_path / "a", 1)
    assert saved["state_dict"].keys() - factors(saved["state_dict"]).keys() == {"visual.positional_embedding"}
    assert saved["diptych"]["format_version"] == 4 and len(saved["optimizer"]["state"]) == 48
    assert saved["diptych"]["lora"]["base_sha256"] == hashlib.sha256(base.read_bytes()).hexdigest()
    tuned = ("--pretrained", last(tmp_path / "a", 1))
    expected = embeddings(tuned, pairs, tmp_path)

    evaluate = ("eval", *tuned, "--val-data", pairs.table)
    resume = (*job, "--force-image-size", 48, "--resume", "latest")
    state = load_file(tiny.weights)
    state["text_projection"][-1, -1] += 1e-3
    save_file(state, base)
    assert all(f"{base} has other contents" in error_of(*command) for command in [evaluate, resume])
    base.unlink()
    assert all(f"{base} is missing. If those have moved" in error_of(*command) for command in [evaluate, resume])
    assert torch.equal(embeddings((*tuned, "--lora-base", tiny.weights), pairs, tmp_path), expected)
    script = "import sys, diptych; model = diptych.load(pretrained=sys.argv[1], lora_base=sys.argv[2])\n"
    script += "model.encode_texts(sys.argv[4:]).tofile(sys.argv[3])"
    run(tuned[1], tiny.weights, tmp_path / "row", pairs.captions[-1], program=(PYTHON, "-c", script))
    assert np.abs(np.fromfile(tmp_path / "row", np.float32) - expected[-1].numpy()).max() < 1e-6
    run(*resume, "--lora-base", tiny.weights)
    run("eval", "--pretrained", last(tmp_path / "a", 2), "--val-data", pairs.table)


def test_a_run_starts_from_a_lora_checkpoint(tiny, pairs, logs, tmp_path):
    job = ("train", *steps_on(pairs, 1), *logs)
    run(*job, *tiny.flags, *LORA, "--lr", 0.1, "--name", "a")
    expected = embeddings(("--pretrained", last(tmp_path / "a", 1)), pairs, tmp_path)
    for name, flags in {"full": (), "again": LORA}.items():
        run(*job, "--pretrained", last(tmp_path / "a", 1), *flags, "--lr", 0, "--name", name)
        assert torch.equal(embeddings(("--pretrained", last(tmp_path / name, 1)), pairs, tmp_path), expected)


@pytest.mark.parametrize("family", ["tiny_vit", "tiny_resnet", "tiny", "tiny_convnext"])
def test_a_classifier_trains_its_adapters_and_its_head(family, request, fit, animals, tmp_path):
    model = request.getfixturevalue(family)
    job = (*fit, *model.flags, *LORA, "--lora-dropout", 0.1, "--train-data", animals.folder, *UNCHANGED)
    job += ("--val-data", animals.folder, "--epochs", 4, "--lr", 1e-2)
    run(*job)
    run(*job, "--name", "parts", "--stop-after-steps", 2)
    run(*job, "--name", "parts", "--resume", "latest")
    assert_same_state(tmp_path / "parts", tmp_path / "run", 4)
    state = checkpoint(tmp_path / "run", 4)["state_dict"]
    others = [name for name in state if "lora_" not in name and "running" not in name and "batches" not in name]
    assert len(others) == 2 and all(x.any() for x in factors(state).values())
    logits = logits_of("--pretrained", last(tmp_path / "run", 4), *animals.files)
    loss = torch.nn.functional.cross_entropy(logits, animals.labels).item()
    assert loss == pytest.approx(results(tmp_path / "run")[-1]["loss"], abs=1e-4)


def test_peft_loads_a_classifiers_adapter(tiny_vit, fit, animals, tmp_path):
    run(*fit, *tiny_vit.flags, *LORA, "--train-data", animals.folder, "--epochs", 3, "--lr", 1e-2)
    tuned = ("--pretrained", last(tmp_path / "run", 3))
    run("export", *tiny_vit.flags, "--output", tmp_path / "base")
    run("export", *tuned, "--format", "peft", "--output", tmp_path / "adapter")
    base = transformers.ViTForImageClassification.from_pretrained(tmp_path / "base")
    peer = peft.PeftModel.from_pretrained(base, tmp_path / "adapter")
    with torch.no_grad():
        assert (peer(pixels_of(animals.files)).logits - logits_of(*tuned, *animals.files)).abs().max() < 1e-4


def test_a_blended_adapter_is_the_blended_model(pairs, logs, tmp_path):
    base = save_clip_model(tmp_path / "base")
    run("train", "--model", tmp_path / "base", *LORA, *steps_on(pairs, 2), *logs, "--lr", 0.1, "--name", "a")
    export = ("export", "--pretrained", last(tmp_path / "a", 2), "--blend", 0.25, "--format")
    for kind in ["peft", "transformers"]:
        run(*export, kind, "--output", tmp_path / kind)
    merged = transformers.CLIPModel.from_pretrained(tmp_path / "transformers").state_dict()
    with pytest.raises(AssertionError):
        assert_same_weights(base.state_dict(), merged)
    adapted = peft.PeftModel.from_pretrained(base, tmp_path / "peft").merge_and_unload().state_dict()
    torch.testing.assert_close(adapted, merged, rtol=1e-5, atol=1e-6)
