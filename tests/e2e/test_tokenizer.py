"""The C++ tokenizer against Python's `tokenizers`."""

import functools
import json
import random
import subprocess

import pytest
from support.machine import built, hub_model
from support.tokenizer_samples import seeded_strings
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

REAL = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "ibm-granite/granite-4.0-350m",
    "FacebookAI/roberta-base",
    "openai/whisper-tiny",
]
SPECIAL = ["<unk>", "<s>", "</s>", "[INST]", "<｜User｜>"]
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA3 = [CONTRACTION, LEAD + r"\p{L}+", r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n]*", SPACES]
QWEN2 = [CONTRACTION, LEAD + r"\p{L}+", r"\p{N}", r" ?[^\s\p{L}\p{N}]+[\r\n]*", SPACES]
QWEN35 = [CONTRACTION, LEAD + r"[\p{L}\p{M}]+", r"\p{N}", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", SPACES]
TEKKEN = [
    f"{LEAD}{UPPER}*{LOWER}+",
    f"{LEAD}{UPPER}+{LOWER}*",
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*",
    SPACES,
]
CASED_LETTERS = (
    "A-Za-z\xb5\xc0-\xd6\xd8-\xf6\xf8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373"
    "\u0376\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5"
    "\u03f7-\u0481\u048a-\u052f\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba"
    "\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45"
    "\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe"
    "\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc"
    "\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134"
    "\u2139\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee"
    "\u2cf2\u2cf3\ua640-\ua66d\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf"
    "\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a\U00010400-\U0001044f"
    "\U000104b0-\U000104d3\U000104d8-\U000104fb\U00010c80-\U00010cb2\U00010cc0-\U00010cf2"
    "\U000118a0-\U000118df\U0001e900-\U0001e943"
)
DEEPSEEK_V2 = [
    "[\r\n]",
    rf"\s?[{CASED_LETTERS}]+",
    "\\s?[!-/:-~！-／：-～‘-‟\u3000-。]+",
    r"\s+$",
    "[一-龥\u0800-一가-\ud7ff]+",
]
DEEPSEEK_V3 = [
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
    r"|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES,
]


def bos():
    return processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])


def byte_level(*patterns, then=(), use_regex=False, **parts):
    splits = [pre.Split(Regex(pattern), "isolated") for pattern in patterns]
    last = pre.ByteLevel(add_prefix_space=False, use_regex=use_regex)
    steps = pre.Sequence([*splits, *then, last])
    return {"pre_tokenizer": steps, "decoder": decoders.ByteLevel(), **parts}


def byte_fallback(**parts):
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    return {
        "model": {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"},
        "post_processor": bos(),
        "decoder": decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)]),
        **parts,
    }


WHOLE_WORDS = {
    "model": {"ignore_merges": True},
    "post_processor": processors.Sequence([processors.ByteLevel(), bos()]),
}
FAMILIES = {
    "llama2": byte_fallback(normalizer=norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])),
    "mistral": byte_fallback(pre_tokenizer=pre.Metaspace(prepend_scheme="first", split=False)),
    "llama3": byte_level("|".join(LLAMA3), **WHOLE_WORDS),
    "tekken": byte_level("|".join(TEKKEN), **WHOLE_WORDS),
    "qwen2": byte_level("|".join(QWEN2), normalizer=norm.NFC()),
    "qwen3.5": byte_level("|".join(QWEN35), normalizer=norm.NFC()),
    "granite3": byte_level(then=[pre.Digits(True)], use_regex=True),
    "deepseek-v2": byte_level(*DEEPSEEK_V2, then=[pre.Digits(True)], normalizer=norm.Sequence([])),
    "deepseek-v3": byte_level(*DEEPSEEK_V3, normalizer=norm.Sequence([])),
}

# Each of these replaces some parts of the "mistral" tokenizer.
VARIANTS = {
    **{
        form.__name__: {"normalizer": form()}
        for form in (norm.NFC, norm.NFD, norm.NFKC, norm.NFKD, norm.Lowercase, norm.Strip)
    },
    "strip-right": {"normalizer": norm.Strip(left=False)},
    "squeeze-spaces": {"normalizer": norm.Replace(Regex(r"\s{2,}"), "_")},
    "delete": {"normalizer": norm.Replace(Regex(r"[\p{Lu}\d]"), "")},
    **{
        f"split-{name}-{behavior}-{invert}": {"pre_tokenizer": pre.Split(pattern, behavior, invert)}
        for name, pattern in [("space", " "), ("maybe-empty", Regex("[a-m]*"))]
        for behavior in BEHAVIORS
        for invert in (False, True)
    },
    **{
        f"regex-{pattern}": {"pre_tokenizer": pre.Split(Regex(pattern), "removed")}
        for pattern in (r"^.|.$", r"\A\S|\s\Z", r"\w\W", r"[\w\v]{,2}", r"\p{Han}|\p{^L}\u0020")
    },
    **{f"punctuation-{name}": {"pre_tokenizer": pre.Punctuation(name)} for name in BEHAVIORS},
    **{
        f"metaspace-{scheme}-{split}": {
            "pre_tokenizer": pre.Sequence([pre.Digits(False), pre.Metaspace("▁", scheme, split)]),
            "decoder": decoders.Metaspace("▁", scheme, split),
        }
        for scheme in ("always", "first", "never")
        for split in (False, True)
    },
    "prefix-space": {"pre_tokenizer": pre.ByteLevel(add_prefix_space=True)},
    "no-decoder": {"decoder": None},
    "empty-decoder": {"decoder": decoders.Sequence([])},
    "replace-word": {"decoder": decoders.Replace("he", "▁")},
    "strip-each-token": {"decoder": decoders.Strip("▁", 2, 0)},
    "bytes-metaspace": {
        "decoder": decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace()])
    },
    "fuse-replace": {
        "decoder": decoders.Sequence(
            [
                decoders.ByteFallback(),
                decoders.Fuse(),
                decoders.Replace("▁", " "),
                decoders.Strip(" ", 3, 0),
            ]
        )
    },
}


def assemble(model, parts):
    tokenizer = Tokenizer(model)
    for name, part in parts.items():
        if name != "model":
            setattr(tokenizer, name, part)
    return tokenizer


@functools.cache
def trained(family):
    """The JSON of a small tokenizer with the family's pipeline."""
    parts = FAMILIES[family]
    options = parts.get("model", {})
    tokenizer = assemble(models.BPE(**options), parts)
    if options.get("byte_fallback"):
        extra, alphabet = [f"<0x{byte:02X}>" for byte in range(256)], {"limit_alphabet": 150}
    else:
        extra, alphabet = [], {"initial_alphabet": pre.ByteLevel.alphabet()}
    trainer = trainers.BpeTrainer(
        vocab_size=1500, special_tokens=SPECIAL + extra, show_progress=False, **alphabet
    )
    tokenizer.train_from_iterator(seeded_strings(0, 1500), trainer)
    config = json.loads(tokenizer.to_str())
    del config["added_tokens"][len(SPECIAL) :]  # fallback bytes are ordinary tokens
    if options.get("ignore_merges"):
        del config["model"]["merges"][-300:]  # so that the option matters
    return json.dumps(config)


def run_driver(path, requests):
    return subprocess.run(
        [built("tokenizer_driver"), path],
        input="".join(json.dumps(request) + "\n" for request in requests).encode(),
        capture_output=True,
        timeout=300,
    )


def ask(path, requests):
    result = run_driver(path, requests)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def compare(path, count, texts=()):
    reference = Tokenizer.from_file(str(path))
    added = reference.get_added_tokens_decoder()
    contents = [added[token_id].content for token_id in sorted(added)]
    texts = ["", "<s>G", "<s> G", *texts, *seeded_strings(1, count, contents[:40] + contents[-5:])]
    encoded = [
        [reference.encode(t, add_special_tokens=a).ids for a in (False, True)] for t in texts
    ]

    # Whole texts, texts cut at any token, and noise that is rich in single bytes.
    rng = random.Random(2)
    vocab = reference.get_vocab()
    size = max(vocab.values()) + 1
    sequences = [ids for _, ids in encoded[::2]]
    sequences += [ids[rng.randint(0, 2) : rng.randint(0, len(ids))] for _, ids in encoded[1::2]]
    pools = [range(size + 3), range(300), sorted(added) or [0]]
    for _ in range(count // 2):
        sequences.append([rng.choice(rng.choice(pools)) for _ in range(rng.randrange(12))])
    decoded = [[reference.decode(ids, skip) for skip in (False, True)] for ids in sequences]

    tokens = [*contents, *rng.sample(sorted(vocab), 50), "no such token"]
    *answers, facts = ask(path, [*texts, *sequences, {"find": tokens}])
    for request, ours, theirs in zip(texts + sequences, answers, encoded + decoded, strict=True):
        assert ours == theirs, ascii(request)
    sample = reference.encode("the")
    assert facts == {
        "ids": [reference.token_to_id(token) for token in tokens],
        "vocab_size": size,
        "special_prefix": sample.ids[: [*sample.special_tokens_mask, 0].index(0)],
    }


@pytest.fixture
def save(tmp_path):
    def write(text):
        path = tmp_path / "tokenizer.json"
        path.write_text(text, encoding="utf-8")
        return path

    return write


@pytest.mark.parametrize("name", REAL)
def test_real_tokenizer(name):
    compare(hub_model(name) / "tokenizer.json", 3000)


@pytest.mark.parametrize("family", FAMILIES)
def test_family(family, save):
    compare(save(trained(family)), 2000)


@pytest.mark.parametrize("variant", VARIANTS)
def test_component(variant, save):
    tokenizer = Tokenizer.from_str(trained("mistral"))
    for name, part in VARIANTS[variant].items():
        setattr(tokenizer, name, part)
    compare(save(tokenizer.to_str()), 300)


@pytest.mark.parametrize("family", ["llama2", "mistral", "qwen2"])
@pytest.mark.parametrize("normalized", [False, True])
def test_added_token_options(family, normalized, save):
    tokenizer = Tokenizer.from_str(trained(family))
    options = {
        "<left>": {"lstrip": True},
        "<right>": {"rstrip": True, "special": True},
        "<both>": {"lstrip": True, "rstrip": True},
        "<both>>": {"special": True},
        "fox": {"single_word": True},
        "two words": {"single_word": True, "lstrip": True},
        "cafe\u0301": {},
        "\n\n": {},
    }
    tokenizer.add_tokens([AddedToken(k, normalized=normalized, **v) for k, v in options.items()])
    compare(save(tokenizer.to_str()), 1000)


@pytest.mark.parametrize("unk_token", [None, "<unk>"])
@pytest.mark.parametrize("fuse_unk", [False, True])
@pytest.mark.parametrize("fallback", [False, True])
def test_unknown_characters(unk_token, fuse_unk, fallback, save):
    config = json.loads(trained("mistral"))
    model = config["model"]
    model.update(unk_token=unk_token, fuse_unk=fuse_unk, byte_fallback=fallback)
    model["vocab"]["no emoji"] = model["vocab"].pop("<0xF0>")
    compare(save(json.dumps(config)), 300)


def test_legacy_file(save):
    config = json.loads(trained("mistral"))
    del config["model"]["type"]
    config["model"]["merges"] = ["#version: 0.2", *map(" ".join, config["model"]["merges"])]
    metaspace = {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}
    config.update(pre_tokenizer=metaspace, decoder=metaspace)
    config["added_tokens"].append({**config["added_tokens"][0], "content": "<gap>", "id": 9000})
    compare(save(json.dumps(config)), 300)


def test_truncation_and_padding_are_not_applied(save):
    tokenizer = Tokenizer.from_str(trained("qwen2"))
    texts = seeded_strings(3, 50)
    expected = [tokenizer.encode(text).ids for text in texts]
    tokenizer.enable_truncation(4)
    tokenizer.enable_padding(length=8)
    assert [ids for ids, _ in ask(save(tokenizer.to_str()), texts)] == expected


@pytest.mark.parametrize("family", ["mistral", "tekken", "qwen2", "granite3", "deepseek-v2"])
def test_long_runs(family, save):
    path = save(trained(family))
    reference = Tokenizer.from_file(str(path))
    texts = [character * 131_072 for character in "a \n7"] + ["e" + "\u0301\u0323" * 20_000]
    for text, (_, ids) in zip(texts, ask(path, texts), strict=True):
        assert ids == reference.encode_batch_fast([text])[0].ids, ascii(text[:3])


@pytest.mark.parametrize(
    ("name", "expected"),
    [("google-t5/t5-small", b"Unigram"), ("google-bert/bert-base-uncased", b"WordPiece")],
)
def test_other_models_are_refused_by_name(name, expected):
    result = run_driver(hub_model(name) / "tokenizer.json", [])
    assert result.returncode == 1
    assert expected in result.stderr
