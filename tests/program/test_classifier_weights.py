"""`classify` and `eval` against timm and Transformers, and the places that a classifier's weights come from."""

import copy
import json

import pytest
import timm
import torch
import transformers
from classifiers import CLASSES, UNCHANGED, load, logits_of, make_classifier, pixels_of, write_classes
from helpers import SHARED, TINY, checkpoint, error_of, run
from PIL import Image
from timm.layers import resample_abs_pos_embed


@pytest.fixture(scope="module")
def oblong(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("oblong"), 12, size=(61, 45))


def from_transformers(name):
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    model = transformers.ViTForImageClassification.from_pretrained(name).eval()
    return lambda images: model(**processor(images, return_tensors="pt")).logits


def from_timm(name):
    model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return lambda images: model(torch.stack([transform(image) for image in images]))


@pytest.mark.parametrize(
    ("name", "peer"), [("google/vit-base-patch16-224", from_transformers), ("timm/resnet50.a1_in1k", from_timm)]
)
def test_published_models_by_name(name, peer, oblong, request):
    step = request.config.getoption("--photo-step")
    photos = sorted((SHARED / "imagenet").glob("*/*"))[::step] or oblong.files[:4]
    try:
        model = peer(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    with torch.no_grad():
        expected = torch.cat([model([Image.open(photo).convert("RGB")]) for photo in photos])
    logits = logits_of("--model", name, "--raw-pixels", *photos)
    print(f"{name}: {len(photos)} photos, largest difference {(logits - expected).abs().max():.2g}")
    assert (logits - expected).abs().max() < 1e-3 and torch.equal(logits.argmax(1), expected.argmax(1))


@pytest.mark.parametrize(
    "arguments",
    [
        {"init_values": 0.5, "mlp_ratio": 2.7},
        {"global_pool": "avg", "pre_norm": True, "act_layer": "quick_gelu"},
        {"global_pool": "avg", "fc_norm": False, "patch_size": 7},
        {"architecture": "vit_base_patch16_clip_224"},
        {"architecture": "resnet50"},
    ],
    ids=str,
)
def test_timm_configs(arguments, oblong, tmp_path):
    model = make_classifier(tmp_path, **arguments)
    expected = model.peer.eval()(pixels_of(oblong.files))
    assert (logits_of(*model.flags, oblong.folder) - expected).abs().max() < 1e-5


def test_a_folder_of_transformers(oblong, tmp_path):
    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 50}
    config = transformers.ViTConfig(
        **sizes, image_size=32, patch_size=8, initializer_range=0.2, id2label=dict(enumerate(reversed(CLASSES)))
    )
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}, image_std=[0.2] * 3).save_pretrained(tmp_path)
    expected = from_transformers(tmp_path)([Image.open(file) for file in oblong.files]).detach()
    assert (logits_of("--pretrained", tmp_path, oblong.folder) - expected).abs().max() < 1e-5

    rows = [line.split("\t") for line in run("classify", "--model", tmp_path, oblong.folder).stdout.splitlines()]
    chances, best = expected.softmax(1).max(1)
    assert [row[:2] for row in rows] == [[str(f), CLASSES[3 - i]] for f, i in zip(oblong.files, best, strict=True)]
    assert [float(row[2]) for row in rows] == pytest.approx(chances.tolist(), abs=1e-4)

    labels = 3 - oblong.labels  # Folders are matched with the model's classes by name.
    job = ("eval", "--model", tmp_path, "--val-data", oblong.folder, "--batch-size", 5)
    for ranks in [1, 2]:
        assert json.loads(run(*job, "--nproc", ranks).stdout) == {
            "top1": pytest.approx((best == labels).float().mean().item()),
            "top5": 1,
            "loss": pytest.approx(torch.nn.functional.cross_entropy(expected, labels).item(), abs=1e-5),
            "num_samples": 12,
        }


def test_some_of_imagenets_folders_are_scored_against_all_classes(tmp_path):
    model = make_classifier(tmp_path / "model", classes=1000)
    data = write_classes(tmp_path / "val", 6, names=["n01443537", "n15075141"])
    expected = torch.nn.functional.cross_entropy(model.peer(pixels_of(data.files)), torch.tensor([1, 999])[data.labels])
    metrics = json.loads(run("eval", *model.flags, "--imagenet-val", data.folder).stdout)
    assert metrics["loss"] == pytest.approx(expected.item(), abs=1e-5)


def test_a_new_head_and_image_size(tiny_vit, fit, tmp_path):
    data = write_classes(tmp_path / "data", 16, names=["9", "10", "2"])
    log = run(*fit, *tiny_vit.flags, "--train-data", data.folder, "--force-image-size", 48, "--lr", 0).stderr
    saved, before = checkpoint(tmp_path / "run", 1), tiny_vit.peer.state_dict()
    weights, config = saved["state_dict"], saved["diptych"]["classifier_cfg"]
    assert "a new head for 3 classes" in log and config["label_names"] == ["2", "9", "10"]
    assert torch.allclose(weights["pos_embed"], resample_abs_pos_embed(before["pos_embed"], [6, 6]), atol=1e-7)
    assert {k for k in before if not torch.equal(before[k], weights[k])} == {"pos_embed", "head.weight", "head.bias"}

    # The checkpoint says all that timm needs.
    peer = timm.create_model(config["architecture"], num_classes=config["num_classes"], **config["model_args"])
    peer.load_state_dict(weights)
    expected = peer(pixels_of(data.files, **config["pretrained_cfg"]))
    assert (
        logits_of("--pretrained", tmp_path / "run/checkpoints/epoch_1.pt", data.folder) - expected
    ).abs().max() < 1e-5


def test_the_tanh_layer(tiny_vit, animals, fit, tmp_path):
    job = (*fit, *tiny_vit.flags, "--train-data", animals.folder, *UNCHANGED, "--weight-init", "xavier")
    run(*job, "--pre-logits", 20, "--lr", 0, "--checkpoint-output-dir", tmp_path)
    weights = load(tmp_path / "step_1")["state_dict"]
    features = tiny_vit.peer.forward_head(tiny_vit.peer.forward_features(pixels_of(animals.files)), pre_logits=True)
    hidden = torch.tanh(features @ weights["pre_logits.fc.weight"].T + weights["pre_logits.fc.bias"])
    expected = hidden @ weights["head.weight"].T + weights["head.bias"]
    assert (logits_of("--pretrained", tmp_path / "step_1", animals.folder) - expected).abs().max() < 1e-5
    assert weights["pre_logits.fc.weight"].std() == pytest.approx((2 / (32 + 20)) ** 0.5, rel=0.1)


@pytest.mark.parametrize("vision", [{}, {"pool_type": "avg", "final_ln_after_pool": True, "no_ln_pre": True}], ids=str)
def test_starting_from_a_clip_image_tower(vision, make_model, animals, fit, tmp_path):
    clip = make_model(TINY | {"quick_gelu": True, "vision_cfg": TINY["vision_cfg"] | vision}, name="tower")
    run(*fit, *clip.flags, "--train-data", animals.folder, "--lr", 0, "--checkpoint-output-dir", tmp_path)
    weights = load(tmp_path / "step_1")["state_dict"]
    clip.peer.visual.proj = None
    features = clip.peer.visual(torch.stack([clip.transform(Image.open(file)) for file in animals.files]))
    expected = features @ weights["head.weight"].T + weights["head.bias"]
    assert (logits_of("--pretrained", tmp_path / "step_1", animals.folder) - expected).abs().max() < 1e-5
    assert "--labels cat,dog" in error_of("classify", *clip.flags, animals.folder, status=2)


@pytest.mark.parametrize("family", ["tiny_rn", "tiny_siglip", "tiny_coca", "tiny_eva", "tiny_convnext", "tiny_fastvit"])
@torch.no_grad()
def test_every_other_image_tower_starts_a_classifier(family, request, animals, fit, tmp_path):
    clip = request.getfixturevalue(family)
    job = (*fit, *clip.flags, "--head-init", "random", "--train-data", animals.folder, "--lr", 0)
    run(*job, "--checkpoint-output-dir", tmp_path)
    weights = load(tmp_path / "step_1")["state_dict"]
    tower = copy.deepcopy(getattr(clip.peer.visual, "trunk", clip.peer.visual))
    if family in ["tiny_eva", "tiny_fastvit"]:
        tower.reset_classifier(0)
    assert all(torch.equal(weights[name], value) for name, value in tower.named_parameters())
    tower.load_state_dict({name: weights[name] for name in tower.state_dict()})  # BatchNorm has seen the batch.
    features = tower(torch.stack([clip.transform(Image.open(file)) for file in animals.files]))
    head = {"tiny_rn": "fc", "tiny_convnext": "head.fc", "tiny_fastvit": "head.fc"}.get(family, "head")
    expected = (features[0] if family == "tiny_coca" else features) @ weights[f"{head}.weight"].T + weights[
        f"{head}.bias"
    ]
    assert (logits_of("--pretrained", tmp_path / "step_1", animals.folder) - expected).abs().max() < 1e-5


@pytest.mark.parametrize(
    "name", ["vit_tiny_patch16_224", "vit_small_patch32_224", "resnet18", "convnext_tiny", "fastvit_mci0"]
)
def test_names_give_timms_shapes_and_initial_weights(name, animals, fit, tmp_path):
    run(
        *fit,
        "--model",
        name,
        "--train-data",
        animals.folder,
        "--batch-size",
        2,
        "--training-steps",
        1,
        "--opt",
        "sgd",
        "--lr",
        0,
        "--momentum",
        0,
    )
    ours = load(tmp_path / "run/checkpoints/epoch_latest.pt")["state_dict"]
    peer = timm.create_model(name, num_classes=4)
    assert {k: x.shape for k, x in ours.items()} == {k: x.shape for k, x in peer.state_dict().items()}
    for key, theirs in peer.named_parameters():
        if theirs.numel() > 60:
            assert ours[key].square().mean() == pytest.approx(theirs.square().mean().item(), rel=0.4, abs=0), key


def test_mistakes_are_named(tiny_vit, tiny, animals, fit, tmp_path):
    data = ("--train-data", animals.folder)
    run(*fit, *tiny_vit.flags, *data, "--checkpoint-output-dir", tmp_path)
    trained = tmp_path / "step_1/checkpoint.pt"
    others = write_classes(tmp_path / "others", 2, names=["cat", "yak"]).folder
    (tmp_path / "swin.json").write_text('{"architecture": "swin_tiny"}')
    (tmp_path / "odd.json").write_text('{"architecture": "resnet18", "model_args": {"stem_type": "deep"}}')
    again = (*fit, "--name", "again")
    for arguments, status, part in [
        (("classify", "--model", "resnet18", animals.folder), 2, "there are no weights for resnet18"),
        (("classify", "--model", tmp_path / "swin.json", animals.folder), 1, "'swin_tiny' is not built"),
        (("classify", "--model", tmp_path / "odd.json", animals.folder), 1, "unknown key model_args.stem_type"),
        (("classify", "--model", "resnet18", "--pretrained", trained, animals.folder), 1, "another config"),
        (("classify", "--model", "resnet18", "--pretrained", "absent", animals.folder), 1, "cannot find the weights"),
        (("embed", "--pretrained", trained, "--images", others, "--output", tmp_path / "x.npy"), 1, "is a classifier"),
        (("eval", "--pretrained", trained, "--val-data", others), 1, "classes that the model does not: yak"),
        (("eval", "--pretrained", trained, "--zeroshot-data", others), 2, "a classifier takes one of"),
        (("eval", *tiny.flags, "--zeroshot-data", others, "--crop-pct", 0.9), 2, "is for classifiers"),
        ((*again, "--resume", trained, *data, "--pre-logits", 8), 2, "cannot be resumed"),
        ((*again, "--resume", trained, "--train-data", others), 1, "classes are not those of this run"),
        ((*again, *tiny_vit.flags, *data, "--num-classes", 3), 2, "the data has 4 classes"),
        ((*again, *tiny_vit.flags, *data, "--mixup", "--batch-size", 4), 2, "--mixup-group"),
        ((*again, *tiny_vit.flags, *data, "--global-batch-size", 24), 2, "not a multiple of --batch-size 16"),
    ]:
        assert part in error_of(*arguments, status=status)
    assert not (tmp_path / "again").exists()
