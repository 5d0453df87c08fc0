import json
import random

import open_clip
import pytest
from helpers import run, shared

AWKWARD = [
    "",
    "   ",
    "It's 1,024.50€ — they'RE we'll 'twas !'s ſ'ſ",
    "<end_of_text> then <START_OF_TEXT>!<end_of_text>",
    "ΟΔΟΣ ΟΔΟΣ. Σ ΑΣ' İstanbul ẞ ǅ ﬁ ﬅ ŉ Ĳ",
    "Tom &amp;amp; Jerry &EACUTE; &SZLIG; &copy2020 &notit; &#x1F600 &#150; &#0; &#1; &#xD800; &#99999999999;",
    "<b>&amp;amp;amp;amp;</b> &rsquo;s &EACUTE;",
    "ＦＵＬＬ　ｗｉｄｔｈ ｶﾞ ￣ ½ ² Ⅷ ٣ 日本語のテキスト 한국어 हिन्दी",
    "“quoted” ‘single’ e\u0301 \u200b\u00ad\ufeff \x1b[1;31mred\x1b[0m \x7f \u2028 a\x85b \x91c\x92",
    "👩‍👩‍👧 🇩🇪 ❤️",
    "cafÃ© â€œquotedâ€\x9d donâ€™t voilÃ le Â£5 ðŸ˜€ and a real é",
    "CAFÉ™ «ÉTÉ» Fuß… IRMÃ E MÃE",
    "word " * 100,
    "a" * 300,
]
TEXTS = ["Café “déjà vu” – it’s 5 €", "Größe für Männer ñ", "Привет, мир", "日本語のテキスト", "Ελληνικά", "party 🎉"]


def disagreements(lines, tmp_path):
    (tmp_path / "lines.txt").write_text("".join(f"{line}\n" for line in lines))
    ours = [json.loads(line) for line in run("tokenize", "--texts", tmp_path / "lines.txt").stdout.splitlines()]
    theirs = open_clip.tokenize(lines).tolist()
    assert all(ids[-1] == 49407 for ids in ours)
    return [line for line, a, b in zip(lines, ours, theirs, strict=True) if a + [0] * (77 - len(a)) != b]


@pytest.mark.parametrize(("name", "allowed"), [("conceptual.txt", 0), ("web.txt", 0.001)])
def test_real_captions(name, allowed, tmp_path):
    lines = shared(f"captions/{name}").read_text().removesuffix("\n").split("\n")
    wrong = disagreements(lines, tmp_path)
    print(f"{name}: {len(wrong)} of {len(lines)} differ")
    assert len(wrong) <= allowed * len(lines), wrong[:5]


def test_awkward_captions(tmp_path):
    assert disagreements(AWKWARD, tmp_path) == []


def test_misread_encodings(tmp_path):
    lines = [text.encode().decode(codec) for text in TEXTS for codec in ["latin-1", "sloppy-windows-1252"]]
    lines += [TEXTS[0].encode().decode("mac_roman"), TEXTS[2].encode().decode("sloppy-windows-1251")]
    lines += [line.encode().decode("sloppy-windows-1252") for line in lines[:4]]
    assert disagreements(lines, tmp_path) == []


def test_random_ascii_and_entities(tmp_path):
    pieces = [*"abstdlmrev AS'&#;x019<>_.!\t", "&amp;", "&lt", "&#", "amp;", "'re", "<end_of_text>"]
    generator = random.Random(0)
    assert disagreements(["".join(generator.choices(pieces, k=20)) for _ in range(3000)], tmp_path) == []


def test_words_of_every_length(tmp_path):
    """Long ones are merged in another way. Few letters give many equal pairs, some of them overlapping."""
    generator = random.Random(0)
    words = ["".join(generator.choices(letters, k=k)) for letters in ["a", "ab", "aeinrst"] for k in range(1, 120)]
    assert disagreements(words, tmp_path) == []


def test_the_model_gives_the_context_length(tiny):
    ids = json.loads(run("tokenize", "--model", tiny.config, "--texts", "-", input=b"word " * 50).stdout)
    assert ids == tiny.tokenizer(["word " * 50])[0].tolist()
