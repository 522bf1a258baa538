"""Tiny models with the tokenizers that real ones have, and one that says what a test wants."""

import json

import check_output
import transformers
from support.models import copy_model, edit_weights
from support.tokenizer_samples import seeded_strings
from tokenizers import Tokenizer, decoders, models, normalizers, processors, trainers

SIZE = 521  # the tiny models' vocabulary


def with_llama2_tokenizer(source, name="model"):
    """It adds BOS, marks spaces as SentencePiece does, and falls back to bytes."""
    special = ["<unk>", "<s>", "</s>"]
    tokenizer = Tokenizer(models.BPE(byte_fallback=True, fuse_unk=True, unk_token="<unk>"))
    spaces = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(spaces)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=SIZE, special_tokens=special + fallback, limit_alphabet=60, show_progress=False
    )
    words = [word for text in seeded_strings(0, 300) for word in text.split() if word.isascii()]
    tokenizer.train_from_iterator(words + ["boats", "wait", "the", "river"] * 200, trainer)
    spec = json.loads(tokenizer.to_str())
    spec["added_tokens"] = spec["added_tokens"][: len(special)]

    model = copy_model(source, name)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(spec)),
        bos_token="<s>",
        eos_token="</s>",
        chat_template=(model / "chat_template.jinja").read_text(),
    ).save_pretrained(model)
    return model


def with_tokens(source, *contents, special=True):
    """A copy of a tiny model whose tokenizer has these in the place of rare characters."""
    model = copy_model(source)
    spec = json.loads((model / "tokenizer.json").read_text())
    vocab, spares = spec["model"]["vocab"], "~^ĀāĂ"
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    for content, spare in zip(contents, spares, strict=False):
        vocab[content] = vocab.pop(spare)
        token = {"id": vocab[content], "content": content, "special": special}
        spec["added_tokens"].append(token | flags)
    spec["model"]["merges"] = [
        m for m in spec["model"]["merges"] if not set("".join(m)) & set(spares)
    ]
    (model / "tokenizer.json").write_text(json.dumps(spec))
    return model


def make_it_say(model, tokens):
    """Wires an untied model so that each of these tokens is followed by the next one."""
    chain = check_output.load_tokenizer(model).convert_tokens_to_ids(tokens)
    assert len(set(chain[:-1])) == len(chain) - 1 and None not in chain

    def wire(tensors):
        for name, tensor in tensors.items():
            tensor.fill_(1 if "norm" in name else 0)
        for i, (token, follower) in enumerate(zip(chain, chain[1:], strict=False)):
            tensors["model.embed_tokens.weight"][token, i] = 1
            tensors["lm_head.weight"][follower, i] = 1

    edit_weights(model, wire)
    return model
