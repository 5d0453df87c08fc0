"""A folder's model runs as the library that saved it runs it, or is refused by name."""

import json
import shutil

import numpy as np
import open_clip
import pytest
import torch
import transformers
from families import save_clip_model, sentencepiece_model, write_tokenizer
from helpers import checkpoint, error_of, run
from jobs import picture
from torch.nn.functional import normalize

TEXT = "wow! a <my-toy> on the beach"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clip")
    return save_clip_model(folder, vocab_size=49409), folder


@pytest.fixture
def clip(saved, tmp_path, monkeypatch):
    """Its copy is in `hf`. The photo leaves a margin of 7, which torchvision and Transformers halve differently."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(saved[1], "hf")
    picture(0, (78, 64)).save("photo.png")
    (tmp_path / "text").write_text(TEXT)
    return saved[0]


def clip_tokenizer(change=lambda vocabulary, merges: None, **settings):
    bpe = open_clip.SimpleTokenizer()
    names = {"<start_of_text>": "<|startoftext|>", "<end_of_text>": "<|endoftext|>"}
    vocabulary, merges = {names.get(token, token): i for token, i in bpe.encoder.items()}, list(bpe.bpe_ranks)
    change(vocabulary, merges)
    return transformers.CLIPTokenizer(vocab=vocabulary, merges=merges, **settings)


def embed(kind, source, model=("--pretrained", "hf")):
    run("embed", *model, kind, source, "--output", f"{kind[2:]}.npy")
    return np.load(f"{kind[2:]}.npy")


@torch.no_grad()
def assert_same_image(clip, processor, model=("--pretrained", "hf")):
    pixels = processor(picture(0, (78, 64)), return_tensors="pt").pixel_values
    wanted = normalize(clip.get_image_features(pixels).pooler_output)
    assert np.abs(embed("--images", "photo.png", model) - wanted.numpy()).max() < 1e-5


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("CLIP", {"size": 32, "crop_size": 32, "image_mean": [0.1, 0.2, 0.3]}),
        ("CLIP", {"size": 32, "crop_size": 32, "rescale_factor": 1 / 127.5, "resample": 2}),
        ("CLIP", {"size": {"height": 32, "width": 32}, "do_center_crop": False, "do_normalize": False}),
        ("CLIP", {"size": 32, "crop_size": 32, "default_to_square": True, "do_normalize": None}),
        ("ViT", {"size": 32}),
        ("Siglip", {"size": {"height": 32, "width": 32}}),
    ],
)
def test_image_settings_are_followed(kind, settings, clip, tmp_path):
    processor = getattr(transformers, f"{kind}ImageProcessorPil")(**settings)
    (tmp_path / "hf/preprocessor_config.json").write_text(
        json.dumps({"image_processor_type": f"{kind}ImageProcessor", **settings})  # The rest is the class's.
    )
    assert_same_image(clip, processor)
    (tmp_path / "hf/preprocessor_config.json").write_text('{"size": 32, "crop_size": 32, "image_std": 9}')
    (tmp_path / "hf/processor_config.json").write_text(f'{{"image_processor": {processor.to_json_string()}}}')
    assert_same_image(
        clip, processor, ("--model", "hf/config.json", "--pretrained", shutil.copy("hf/model.safetensors", "w"))
    )


def test_an_export_keeps_its_sources_crop(clip, tiny):
    transformers.CLIPImageProcessorPil(size=32, crop_size=32).save_pretrained("hf")
    for source, kind in [(("--pretrained", "hf"), "open_clip"), (tiny.flags, "transformers")]:
        run("export", *source, "--format", kind, "--output", kind)
        assert np.array_equal(*(embed("--images", "photo.png", model) for model in [source, ("--pretrained", kind)]))


def test_a_run_keeps_the_folders_pixels(clip, pairs, tmp_path):
    processor = transformers.CLIPImageProcessorPil(size=32, crop_size=32)
    transformers.CLIPProcessor(image_processor=processor, tokenizer=clip_tokenizer()).save_pretrained("hf")
    job = (
        "train",
        "--model",
        "local-dir:hf",
        "--train-data",
        pairs.table,
        "--batch-size",
        16,
        "--lr",
        0,
        "--name",
        "a",
    )
    run(*job, "--epochs", 1)
    (tmp_path / "hf/processor_config.json").write_text('{"image_processor": {"resample": 0}}')
    run(*job, "--epochs", 2, "--resume", "latest")
    assert checkpoint(tmp_path / "logs/a", 2)["epoch"] == 2
    assert_same_image(clip, processor, ("--pretrained", "logs/a/checkpoints/epoch_2.pt"))


@torch.no_grad()
def test_a_vit_reads_its_processor_from_either_file(clip, tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(**sizes, image_size=32, patch_size=8, num_labels=3, initializer_range=0.2)
    model = transformers.ViTForImageClassification(config).eval()
    model.save_pretrained("vit")
    processor = transformers.DeiTImageProcessorPil(size=39, crop_size=32, image_mean=[0.2] * 3)
    (tmp_path / "vit/processor_config.json").write_text(f'{{"image_processor": {processor.to_json_string()}}}')
    labels = json.loads(run("classify", "--pretrained", "vit", "--json", "--top", 3, "photo.png").stdout)["labels"]
    wanted = model(processor(picture(0, (78, 64)), return_tensors="pt").pixel_values).logits[0]
    assert [label["logit"] for label in labels] == pytest.approx(wanted.sort(descending=True)[0].tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("preprocessor_config.json", {"image_processor_type": "ConvNextImageProcessor"}, "ConvNextImageProcessor"),
        ("preprocessor_config.json", {"size": 48, "crop_size": 48}, "the model's image_size is 32"),
        ("preprocessor_config.json", {"size": {"shortest_edge": 32, "longest_edge": 36}}, "longest_edge"),
        ("processor_config.json", {"image_processor": {"do_pad": True}}, "do_pad"),
        ("config.json", {"quantization_config": {"load_in_8bit": True}}, "quantization_config"),
        ("config.json", {"auto_map": {"AutoModel": "mine.Clip"}}, "auto_map"),
        ("adapter_config.json", {"peft_type": "LORA"}, "adapter_config.json"),
    ],
)
def test_what_cannot_be_followed_is_named(file, content, words, clip, tmp_path):
    path = tmp_path / "hf" / file
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | content))
    assert words in error_of("embed", "--pretrained", "hf", "--images", "photo.png", "--output", "a.npy")


@torch.no_grad()
def test_clips_own_tokenizer_is_recognised(clip):
    tokenizer = clip_tokenizer()
    tokenizer.save_pretrained("hf")
    wanted = normalize(clip.get_text_features(**tokenizer([TEXT], return_tensors="pt")).pooler_output)
    assert np.abs(embed("--texts", "text") - wanted.numpy()).max() < 1e-5


def swap_ids(vocabulary, merges):
    vocabulary["beach</w>"], vocabulary["on</w>"] = vocabulary["on</w>"], vocabulary["beach</w>"]


@pytest.mark.parametrize(
    ("save", "words"),
    [
        (lambda: clip_tokenizer(extra_special_tokens=["<my-toy>"]).save_pretrained("hf"), "added token '<my-toy>'"),
        (lambda: clip_tokenizer(pad_token="!").save_pretrained("hf"), "added token '!'"),
        (lambda: clip_tokenizer(padding_side="left").save_pretrained("hf"), "padding_side"),
        (lambda: clip_tokenizer(model_max_length=12).save_pretrained("hf"), "model_max_length is 12"),
        (lambda: clip_tokenizer(swap_ids).save_pretrained("hf"), "another vocabulary"),
        (lambda: clip_tokenizer(lambda _, merges: merges.reverse()).save_pretrained("hf"), "other merges"),
        (lambda: clip_tokenizer(swap_ids).backend_tokenizer.model.save("hf"), "vocab.json"),
        (lambda: save_clip_model("hf", eos_token_id=5), "eos_token_id = 5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_tokenizer_is_refused_for_texts_alone(save, words, clip):
    save()
    error = error_of("embed", "--pretrained", "hf", "--texts", "text", "--output", "a.npy")
    assert "tokenizer" in error and words in error
    assert embed("--images", "photo.png").shape == (1, 16)


def test_a_token_that_was_added_to_siglips_is_refused(tiny_siglip, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(write_tokenizer(tmp_path))
    tokenizer.add_tokens(["<my-toy>"])
    tokenizer.save_pretrained(tmp_path)
    config = json.loads(tiny_siglip.config.read_text())
    config["text_cfg"] |= {"hf_tokenizer_name": str(tmp_path), "vocab_size": len(tokenizer)}
    (tmp_path / "model.json").write_text(json.dumps(config))
    assert "added token" in error_of("tokenize", "--model", tmp_path / "model.json", "--texts", "-", input=b"a")


def test_the_defaults_of_gemmas_tokenizer_are_refused(tiny_siglip, tmp_path):
    config = json.loads(tiny_siglip.config.read_text())
    config["text_cfg"]["hf_tokenizer_name"] = str(tmp_path)
    (tmp_path / "model.json").write_text(json.dumps(config))
    (tmp_path / "tokenizer.model").write_bytes(sentencepiece_model(vocab_size=50))
    settings = {"tokenizer_class": "GemmaTokenizer", "eos_token": "</s>", "pad_token": "<pad>"}
    job = ("tokenize", "--model", tmp_path / "model.json", "--texts", "-")
    for key, value in [("padding_side", "right"), ("add_eos_token", True)]:
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
        assert key in error_of(*job, input=b"a")
        settings[key] = value
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    run(*job, input=b"a")


def test_the_layout_of_sentence_transformers(clip, tmp_path):
    processor = transformers.CLIPImageProcessorPil(size=32, crop_size=32, image_mean=[0.1] * 3)
    processor.save_pretrained("hf")
    shutil.move(
        "hf", shutil.copytree("hf", "st", ignore=lambda *_: ["config.json", "model.safetensors"]) + "/0_CLIPModel"
    )
    modules = [{"path": "0_CLIPModel", "type": "sentence_transformers.models.CLIPModel"}]
    modules.append({"path": "1_Normalize", "type": "sentence_transformers.models.Normalize"})
    (tmp_path / "st/modules.json").write_text(json.dumps(modules))
    assert_same_image(clip, processor, ("--pretrained", "st"))
    modules.append({"path": "2_Dense", "type": "sentence_transformers.models.Dense"})
    (tmp_path / "st/modules.json").write_text(json.dumps(modules))
    assert "models.Dense" in error_of("embed", "--model", "local-dir:st", "--images", "photo.png", "--output", "a.npy")
