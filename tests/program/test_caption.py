"""open_clip's own search needs an older Transformers, so its model is searched by that of Transformers."""

import copy
import json

import pytest
import torch
from helpers import checkpoint, error_of, run
from open_clip.tokenizer import SimpleTokenizer
from PIL import Image
from steps import steps_on
from transformers import GenerationMixin, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput

START, END = 49406, 49407


class OneImage(PreTrainedModel, GenerationMixin):
    def __init__(self, coca, pixels):
        super().__init__(PretrainedConfig(vocab_size=END + 1))
        self.coca, self.encoded = coca, coca._encode_image(pixels[None])

    def forward(self, input_ids, **unused):
        latent, tokens = (x.expand(len(input_ids), *x.shape[1:]) for x in self.encoded)
        return CausalLMOutput(logits=self.coca(None, input_ids, latent, tokens, output_labels=False)["logits"])


@pytest.fixture(scope="module")
def half_taught(tiny_coca, pairs, tmp_path_factory):
    """It knows the words and ends its captions, and is unsure enough for the search to matter."""
    folder = tmp_path_factory.mktemp("taught")
    flags = ("--lr", 1e-2, "--lr-scheduler", "const", "--logs", folder, "--name", "a", "--threads", 1)
    run("train", *tiny_coca.flags, *steps_on(pairs, 50), *flags)
    return folder / "a"


@torch.no_grad()
def test_greedy_and_beam_search(half_taught, tiny_coca, pairs):
    peer = copy.deepcopy(tiny_coca.peer)
    peer.load_state_dict(checkpoint(half_taught, 50)["state_dict"])
    decode, found = SimpleTokenizer().decode, {}
    for beams in [1, 3]:
        flags = ("--pretrained", half_taught / "checkpoints/epoch_50.pt", "--beams", beams, "--batch-size", 5, "--json")
        rows = [json.loads(line) for line in run("caption", *pairs.images, *flags).stdout.splitlines()]
        assert [row["image"] for row in rows] == list(map(str, pairs.images))
        found[beams] = [row["caption"] for row in rows]
        for path, ours in zip(pairs.images, found[beams], strict=True):

            def allow(ids, scores):
                scores[:, : 1 if ids.shape[1] < 19 else END] = scores[:, START] = -torch.inf
                return scores

            ids = OneImage(peer, tiny_coca.transform(Image.open(path))).generate(
                torch.tensor([[START]]),
                num_beams=beams,
                max_length=20,
                eos_token_id=END,
                pad_token_id=END,
                logits_processor=[allow],
                use_cache=False,
                **({"early_stopping": True} if beams > 1 else {}),
            )
            assert ours == decode([i for i in ids[0].tolist() if i < START]).strip()
    print(found)
    assert found[1] != found[3] and len({len(text.split()) for text in found[3]}) > 3


def test_rows_limits_and_refusals(half_taught, tiny, pairs):
    flags = ("--pretrained", half_taught / "checkpoints/epoch_50.pt", "--max-tokens", 2)
    rows = [line.split("\t") for line in run("caption", pairs.table, *flags).stdout.splitlines()]
    assert len(rows) == 16 and max(len(SimpleTokenizer().encode(text)) for _, text in rows) == 2
    assert "has no decoder" in error_of("caption", pairs.table, *tiny.flags, status=2)
    assert "name the images" in error_of("caption", *flags, status=2)
