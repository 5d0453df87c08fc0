"""Every training flag and model config of open_clip, against the tables of docs/open_clip.md."""

import fnmatch
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import open_clip
import torch
from families import build_peer
from helpers import PROGRAM, ROOT, TINY, complete, error_of, probe
from huggingface_hub import hf_hub_download
from open_clip.pretrained import get_pretrained_cfg
from open_clip_train.params import parse_args
from test_published import download
from transformers import AutoConfig

MANUAL = (ROOT / "docs/open_clip.md").read_text()
CATALOGUE = json.loads((ROOT / "resources" / "models.json").read_text())
TEXT_MODELS = json.loads((ROOT / "resources" / "towers.json").read_text())["text"]
BUILT = [name for name, entry in CATALOGUE.items() if "model_cfg" in entry]


def table(title):
    """Each name in backticks of a row's last cell, with the row's other cells."""
    section = MANUAL.partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in section.splitlines() if line[:1] == "|"]
    return {name: cells[:-1] for cells in rows for name in re.findall("`(.*?)`", cells[-1])}


# A value that is not the default, and whatever else it needs. A flag that is not here takes none.
VALUES = """
--train-data {shards}/0.tar
--train-data-upsampling-factors 1::2 --train-data {two_sources} --dataset-resampled --train-num-samples 16
--dataset-resampled --train-data {shards}/0.tar --train-num-samples 16
--train-num-samples 8 --train-data {shards}/0.tar
--val-data {table}
--val-num-samples 16 --val-data {shards}/0.tar
--dataset-type csv
--csv-separator , --train-data other.csv --csv-img-key a --csv-caption-key b
--csv-img-key a --train-data other.csv --csv-caption-key b
--csv-caption-key b --train-data other.csv --csv-img-key a
--imagenet-val classes --zeroshot-frequency 0
--imagenet-v2 classes --zeroshot-frequency 0
--cache-dir cache
--logs logs
--name logs
--workers 1
--batch-size 4
--epochs 2
--epochs-cooldown 1 --lr-scheduler const-cooldown
--lr-cooldown-end 1e-5 --lr-scheduler const-cooldown --epochs-cooldown 1
--lr-cooldown-power 2.0 --lr-scheduler const-cooldown --epochs-cooldown 1
--lr-scheduler const
--lr 0.1
--beta1 0.5
--beta2 0.5
--eps 0.1
--wd 0.5
--opt timm/lamb
--momentum 0.5 --opt sgd
--warmup 1
--save-frequency 2
--zeroshot-frequency 3
--val-frequency 2
--resume latest --name resumed
--precision amp_bf16
--model {config}
--pretrained {weights}
--lock-image-unlocked-groups 1 --lock-image
--lock-image-freeze-bn-stats --lock-image --model {resnet}
--pretrained-image --model timm.json
--use-bn-sync --model {resnet}
--lock-text-unlocked-layers 1 --lock-text
--image-mean 0.5
--image-std 0.5
--image-interpolation bilinear
--image-resize-mode squash
--aug-cfg gray_scale_prob=0.5
--force-context-length 9
--force-image-size 16
--force-patch-dropout 0.5
--accum-freq 2
--device cpu
--dist-url env://
--dist-backend gloo
--report-to tensorboard
--wandb-notes note
--wandb-project-name project
--seed 1
--grad-clip-norm 1.0
--log-every-n-steps 1
--coca-caption-loss-weight 1.0 --model {coca}
--coca-contrastive-loss-weight 2.0 --model {coca}
--remote-sync None
--remote-sync-frequency 5
--remote-sync-protocol fsspec
--distill-model {config} --distill-pretrained {weights}
--distill-pretrained {weights} --distill-model {config}
--use-bnb-linear SwitchBackLinearGlobal
--loss-dist-impl gather
"""


def test_every_flag_works_or_says_why_not(tiny, tiny_rn, tiny_coca, pairs, shards, tmp_path):
    """What a flag does is tested elsewhere: --remote-sync, for one, needs the server of test_s3.py."""
    (tmp_path / "other.csv").write_text("a,b\n" + "".join(f"{path},text\n" for path in pairs.images))
    (tmp_path / "classes/n01440764").mkdir(parents=True)
    shutil.copy(pairs.images[0], tmp_path / "classes/n01440764")
    vision = {"image_size": 32, "timm_model_name": "resnet18"}
    (tmp_path / "timm.json").write_text(json.dumps(TINY | {"vision_cfg": vision}))
    for file in ["config.json", "model.safetensors"]:
        download(hf_hub_download, "timm/resnet18.a1_in1k", file)
    places = {"shards": shards, "table": pairs.table, "config": tiny.config, "weights": tiny.weights}
    places["two_sources"] = f"{shards}/0.tar::{shards}/1.tar"
    lines = VALUES.format(**places, resnet=tiny_rn.config, coca=tiny_coca.config).strip().splitlines()
    values = {line.split()[0]: line.split() for line in lines}
    job = (
        "train",
        "--model",
        tiny.config,
        "--train-data",
        pairs.table,
        "--batch-size",
        8,
        "--epochs",
        1,
        "--threads",
        1,
    )

    def outcome(flag):
        words = values.get(flag, [flag])
        parse_args(words)
        done = complete(PROGRAM, [*job, "--logs", "runs", *words], cwd=tmp_path, text=True, timeout=300)
        if done.returncode == 2 and done.stderr == f"error: {flag}: this flag is not built yet\n":
            return "Refused"
        assert done.returncode == 0 and "Saved" in done.stderr and "no effect" not in done.stderr, (flag, done.stderr)
        if re.search(rf"{flag} (\w+ )?differs from open_clip: \w", done.stderr):
            return "Differs"
        return "Not needed" if re.search(rf"{flag} (\w+ )?is not needed: \w", done.stderr) else "Works"

    flags = ["--" + key.replace("_", "-") for key in vars(parse_args([]))]
    with ThreadPoolExecutor(2) as pool:
        found = dict(zip(flags, pool.map(outcome, flags), strict=True))
    assert len(found) == 90 and found == {flag: cells[0] for flag, cells in table("Flags").items()}


def test_every_config_is_built_or_refused_by_name():
    shipped = {path.stem for path in Path(open_clip.__file__).parent.glob("model_configs/*.json")}
    assert set(CATALOGUE) == shipped and len(shipped) == 144
    rows = {}
    for name in shipped:
        state, kind, count = next(
            cells for pattern, cells in table("Configs").items() if fnmatch.fnmatchcase(name, pattern)
        )
        rows.setdefault((kind, int(count)), []).append(name)
        assert state == ("Works" if name in BUILT else "Refused"), name
        if name not in BUILT:
            assert f"{name} has {kind[0].lower()}{kind[1:]}, which is not built" in error_of("models", name, status=2)
    assert all(len(names) == count for (_, count), names in rows.items()), rows


def describe(block):
    """The heads, the activation and the norm's epsilon, none of which shows in a shape."""
    if hasattr(block, "intermediate"):
        attention = block.attention
        assert "GELUActivation" in f"{block.intermediate}"
        return [attention.self.num_attention_heads, "gelu", attention.output.LayerNorm.eps]
    if hasattr(block, "self_attn"):
        return [block.self_attn.num_heads, f"{block.activation_fn}".lower()[:4], block.final_layer_norm.eps]
    activation = block.mlp.act if hasattr(block.mlp, "act") else block.mlp.gelu
    spelled = f"{activation}".lower()  # SwiGLU shows in the shapes.
    norm = block.norm1 if hasattr(block, "norm1") else block.ln_1
    return [
        block.attn.num_heads,
        "quick_gelu" if "quick" in spelled else "gelu_tanh" if "tanh" in spelled else "gelu",
        norm.eps,
    ]


def test_every_config_that_works_has_open_clips_parameters_in_its_order(monkeypatch):
    for fill in ["normal_", "uniform_", "erfinv_", "mul_", "add_", "clamp_"]:  # Slow, and meta tensors hold nothing.
        monkeypatch.setattr(torch.Tensor, fill, lambda tensor, *arguments, **options: tensor)
    # Not every text model's config can be fetched. test_text_towers.py compares those that can.
    monkeypatch.setattr(AutoConfig, "from_pretrained", lambda name: AutoConfig.for_model(**TEXT_MODELS[name]))
    assert len(BUILT) == 124
    for name, ours in zip(BUILT, json.loads(probe("models", models=[[name, ""] for name in BUILT])), strict=True):
        with torch.device("meta"):
            peer = build_peer(open_clip.get_model_config(name))
        assert ours["parameters"] == [[key, list(p.shape)] for key, p in peer.named_parameters()], name
        text = getattr(peer, "text", peer).transformer
        layers = text.encoder.layer if hasattr(text, "encoder") else getattr(text, "resblocks", None) or text.layers
        assert ours["text"] == describe(layers[0]), name
        visual = peer.visual
        if hasattr(visual, "attnpool"):
            head_width = visual.attnpool.q_proj.in_features // visual.attnpool.num_heads
            assert ours["image"]["vision_cfg"]["head_width"] == head_width, name
        elif name.startswith("convnext"):
            assert ours["image"]["norm_eps"] == visual.trunk.stages[0].blocks[0].norm.eps, name
        elif hasattr(getattr(visual, "trunk", None), "stages"):
            assert ours["image"]["layers"] == [len(stage.blocks) for stage in visual.trunk.stages], name
        else:
            blocks = visual.trunk.blocks if hasattr(visual, "trunk") else visual.transformer.resblocks
            assert ours["image"] == describe(blocks[0]), name


def test_every_tag_brings_its_activation_and_preprocessing():
    tags = [pair for pair in open_clip.list_pretrained() if pair[0] in BUILT]
    assert len(tags) == 181
    for pair, ours in zip(tags, json.loads(probe("models", models=tags)), strict=True):
        source = json.loads(json.dumps(get_pretrained_cfg(*pair)))
        config = open_clip.get_model_config(pair[0])
        tower = ours["image" if "hf_model_name" in config["text_cfg"] else "text"]  # A BERT keeps its own.
        assert (tower[1] == "quick_gelu") == (source.get("quick_gelu") or config.get("quick_gelu", False)), pair
        assert all(ours["preprocess"][key] == source[key] for key in ["mean", "std", "interpolation", "resize_mode"])
