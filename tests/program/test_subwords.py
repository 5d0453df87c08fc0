"""The tokenizers of BERT, RoBERTa, XLM-R and NLLB against open_clip's, which are Transformers'."""

import json
import random
import shutil
from pathlib import Path

import open_clip
import pytest
from families import changed
from helpers import TINY, error_of, run, shared
from huggingface_hub import hf_hub_download
from test_published import download
from test_tokenize import AWKWARD, TEXTS
from text_models import train_tokenizer

SCRIPTS = [
    "قطة صغيرة نائمة على الأريكة، ٣ كِلابٍ في الحديقة؟ ﷺ لا",
    "নদীর ধারে একটি ছোট্ট নৌকা, বিড়াল আর ১২টি পাখি। র‍্যাব",
    "一只猫坐在窗台上，看着外面的雨。「𠮷野家」２０２４年",
    "पहाड़ों के बीच बहती नदी। क़िला, ज़मीन और ॐ १२३",
    "Ёжик в тумане и «рыжий» кот — № 5, й ё",
    "แมวสีดำนอนหลับอยู่บนเก้าอี้ น้ำตกสวยๆ ๑๒๓",
    "a cat 🐈‍⬛ 👍🏽 ❤️ ™️ 1️⃣ 🇹🇭 ‼️ ª\u0301 😀😀😀",
]
SPELLED = ["a <s> b</s>c <mask> d<pad> <unk>", "[CLS] x [SEP]y [mask] [PAD]", "x eng_Latn y", "▁a ▁▁ b▁", "¨ a ´"]


def corpus():
    generator = random.Random(0)
    texts = [*SCRIPTS, *TEXTS, *SPELLED]
    mixed = ["".join(generator.choices("".join(texts), k=12)) for _ in range(1000)]
    # Repairing what was misread is tested elsewhere, and differs from ftfy on such noise.
    return [*texts, *AWKWARD, "." * 37, *(text for text in mixed if open_clip.tokenizer.basic_clean(text) == text)]


def config_for(tokenizer, path, **arguments):
    text = {"hf_tokenizer_name": str(tokenizer), "tokenizer_kwargs": arguments, "vocab_size": 300_000}
    path.write_text(json.dumps(changed(TINY, text=text | {"context_length": 77})))
    return path


def disagreements(name, folder, lines, tmp_path, *flags, **arguments):
    """`name` is what diptych is given, and open_clip reads `folder`."""
    (tmp_path / "lines.txt").write_text("".join(f"{line}\n" for line in lines))
    config = config_for(name, tmp_path / "model.json", **{k: v for k, v in arguments.items() if k != "src_lang"})
    ours = run("tokenize", "--model", config, "--texts", tmp_path / "lines.txt", *flags).stdout.splitlines()
    peer = open_clip.tokenizer.HFTokenizer(str(folder), 77, **arguments)
    padded = [(json.loads(line) + [peer.tokenizer.pad_token_id] * 77)[:77] for line in ours]
    return [line for line, a, b in zip(lines, padded, peer(lines).tolist(), strict=True) if a != b]


def published(name, files=("tokenizer.json", "tokenizer_config.json", "config.json")):
    return [Path(download(hf_hub_download, name, file)) for file in files]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("bert-base-uncased", {"strip_sep_token": True}),
        ("google-bert/bert-base-multilingual-cased", {}),
        ("roberta-base", {}),
        ("xlm-roberta-base", {}),
    ],
)
def test_published_tokenizers(name, arguments, tmp_path):
    folder = published(name)[0].parent
    lines = [*corpus(), *shared("captions/conceptual.txt").read_text().splitlines()[::4]]
    assert disagreements(name, folder, lines, tmp_path, **arguments) == []


@pytest.mark.long
@pytest.mark.parametrize("name", ["bert-base-uncased", "roberta-base", "xlm-roberta-base"])
@pytest.mark.parametrize(("captions", "allowed"), [("conceptual.txt", 0), ("web.txt", 0.001)])
def test_all_captions(name, captions, allowed, tmp_path):
    lines = shared(f"captions/{captions}").read_text().removesuffix("\n").split("\n")
    wrong = disagreements(name, published(name)[0].parent, lines, tmp_path)
    print(f"{name}, {captions}: {len(wrong)} of {len(lines)} differ", wrong[:3])
    assert len(wrong) <= allowed * len(lines)


def test_berts_list_of_pieces(tmp_path):
    """BiomedCLIP's text model has nothing else."""
    (tmp_path / "bert").mkdir()
    for file in published("bert-base-uncased", ["vocab.txt", "config.json"]):
        shutil.copy(file, tmp_path / "bert")
    assert disagreements(tmp_path / "bert", tmp_path / "bert", corpus(), tmp_path) == []


@pytest.mark.parametrize("settings", [{}, {"legacy_behaviour": True}])
def test_nllb_in_each_language(settings, tmp_path):
    """Its vocabulary is trained here, with XLM-R's table of characters, which is the same."""
    folder = tmp_path / "nllb"
    train_tokenizer("m2m_100", SCRIPTS + TEXTS, 600, **settings).save_pretrained(folder)
    content = json.loads((folder / "tokenizer.json").read_text())
    table = json.loads(published("xlm-roberta-base")[0].read_text())["normalizer"]
    (folder / "tokenizer.json").write_text(json.dumps(content | {"normalizer": table}))
    assert disagreements(folder, folder, corpus(), tmp_path) == []
    assert disagreements(folder, folder, SCRIPTS, tmp_path, "--language", "tha_Thai", src_lang="tha_Thai") == []
    error = error_of("tokenize", "--model", tmp_path / "model.json", "--language", "fra_latn", "--texts", "-")
    assert "no language 'fra_latn'" in error and "Did you mean fra_Latn" in error


@pytest.mark.parametrize("kind", ["bert", "roberta", "xlm-roberta"])
def test_added_tokens_and_settings(kind, tmp_path):
    from tokenizers import AddedToken

    settings = {"bert": {"strip_accents": False}, "roberta": {"add_prefix_space": True}}.get(kind, {})
    tokenizer = train_tokenizer(kind, SCRIPTS + TEXTS, 600, **settings)
    tokenizer.add_tokens(["Café", "Caf", AddedToken("кот", lstrip=True, rstrip=True, normalized=False)])
    tokenizer.save_pretrained(tmp_path / kind)
    assert disagreements(tmp_path / kind, tmp_path / kind, [*corpus(), "Caf CAFÉ a кот b"], tmp_path) == []


def test_a_language_is_only_for_nllb(tiny, text_model, tmp_path):
    for config in [tiny.config, config_for(text_model("bert"), tmp_path / "bert.json")]:
        assert "Leave --language out" in error_of(
            "tokenize", "--model", config, "--language", "fra_Latn", "--texts", "-"
        )
