"""Tiny text models of Transformers, with tokenizers that are trained on the tests' captions."""

import json

import pytest
import torch
from helpers import TINY
from jobs import caption

LANGUAGES = ["eng_Latn", "fra_Latn", "tha_Thai"]
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
# No two programs draw the same dropout.
BERT = {"hidden_size": 24, "intermediate_size": 40, "num_attention_heads": 2, "num_hidden_layers": 2}
BERT |= {"max_position_embeddings": 30, "initializer_range": 0.2}
BERT |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
M2M100 = {"d_model": 24, "encoder_ffn_dim": 40, "encoder_attention_heads": 2, "encoder_layers": 2, "init_std": 0.2}
M2M100 |= {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 8, "encoder_layerdrop": 0}
M2M100 |= {"dropout": 0, "attention_dropout": 0}


def train_tokenizer(kind, texts=None, size=300, **settings):
    """Those of XLM-R and NLLB take SentencePiece's table of characters."""
    tokenizers, transformers = map(pytest.importorskip, ["tokenizers", "transformers"])  # Not in the offline bundle.
    models, split, trainers = tokenizers.models, tokenizers.pre_tokenizers, tokenizers.trainers
    options = {"vocab_size": size, "show_progress": False, "special_tokens": SPECIALS}
    marks = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    model, words, trainer = {
        "bert": (models.WordPiece(), split.BertPreTokenizer(), trainers.WordPieceTrainer),
        "roberta": (models.BPE(), split.ByteLevel(add_prefix_space=False), trainers.BpeTrainer),
        "xlm-roberta": (models.Unigram(), split.Metaspace(), trainers.UnigramTrainer),
        "m2m_100": (models.BPE(), split.Metaspace(), trainers.BpeTrainer),
    }[kind]
    options |= {"bert": {"special_tokens": marks}, "roberta": {"initial_alphabet": split.ByteLevel.alphabet()}}.get(
        kind, {}
    )
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = words
    tokenizer.train_from_iterator(texts or [caption(i) for i in range(200)], trainer(**options))
    trained = json.loads(tokenizer.to_str())["model"]
    merges = [tuple(pair) for pair in trained.get("merges", [])]
    if kind == "bert":
        return transformers.BertTokenizer(trained["vocab"], **settings)
    if kind == "roberta":
        return transformers.RobertaTokenizer(trained["vocab"], merges, **settings)
    if kind == "xlm-roberta":
        return transformers.XLMRobertaTokenizer([tuple(piece) for piece in trained["vocab"]], **settings)
    return transformers.NllbTokenizer(trained["vocab"], merges, extra_special_tokens=LANGUAGES, **settings)


def write_text_model(folder, kind, **changes):
    """With the head that published ones have, which the tower leaves out."""
    tokenizer = train_tokenizer(kind)
    tokenizer.save_pretrained(folder)
    from transformers import AutoConfig, AutoModelForMaskedLM, AutoModelForSeq2SeqLM

    sizes, maker = (M2M100, AutoModelForSeq2SeqLM) if kind == "m2m_100" else (BERT, AutoModelForMaskedLM)
    torch.manual_seed(1)
    maker.from_config(AutoConfig.for_model(kind, vocab_size=len(tokenizer), **sizes | changes)).save_pretrained(folder)
    return folder


def with_text_model(folder, **text):
    names = {"hf_model_name": str(folder), "hf_tokenizer_name": str(folder), "context_length": 20}
    return TINY | {"text_cfg": names | text}
