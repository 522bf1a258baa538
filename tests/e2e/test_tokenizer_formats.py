"""SentencePiece models and GPT-2's two files, against sentencepiece and transformers."""

import functools
import io
import json
import random
import shutil
from pathlib import Path

import pytest
import sentencepiece
import transformers
from support.cli import chat, chorus, generate, read_rows, token_rows, write_rows
from support.machine import hub_model
from support.models import copy_model
from support.tokenizer_samples import seeded_strings
from test_tokenizer import ask, run_driver
from tokenizers import Tokenizer

VERBATIM = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
RECIPES = {
    "llama": {"model_type": "bpe", "byte_fallback": True, "split_digits": True, **VERBATIM},
    "unigram": {"model_type": "unigram", "vocab_size": 270},
    "unigram_bytes": {"model_type": "unigram", "byte_fallback": True},
    "renamed": {
        "model_type": "bpe",
        "add_dummy_prefix": False,
        "bos_id": -1,
        "eos_piece": "<end>",
        "pad_id": 1,
        "control_symbols": ["<turn>"],
        "user_defined_symbols": ["<tool>", "<0x41>"],
        **VERBATIM,
    },
}
SIZE = 521  # the tiny models' vocabulary


@functools.cache
def train(**recipe):
    # Few enough characters for the vocabulary; the rest are unknown or fall back to bytes.
    texts = ["".join(c for c in t if c < "\x7f" or c in "é你好") for t in seeded_strings(0, 800)]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        num_threads=1,
        minloglevel=2,
        **{"vocab_size": SIZE} | recipe,
    )
    return model.getvalue()


def save_pieces(path="tokenizer.model", recipe="llama", **changes):
    settings = {k: ",".join(v) if isinstance(v, list) else v for k, v in RECIPES[recipe].items()}
    Path(path).write_bytes(train(**settings, **changes))
    return sentencepiece.SentencePieceProcessor(model_file=str(path))


def save_gpt2_files(tokenizer_json, folder, prefix=""):
    """Returns the paths of the vocabulary and the merges."""
    Path(folder).mkdir(exist_ok=True)
    Tokenizer.from_file(str(tokenizer_json)).model.save(str(folder), prefix or None)
    stem = f"{prefix}-" if prefix else ""
    return Path(folder) / f"{stem}vocab.json", Path(folder) / f"{stem}merges.txt"


def tokenize(rows, *flags):
    chorus("tokenize", write_rows(rows), "out.jsonl", "--overwrite", *flags)
    return [row["prompt_token_ids"] for row in read_rows("out.jsonl")]


def refusal(path):
    result = run_driver(path, [])
    assert result.returncode == 1
    return result.stderr.decode()


@pytest.mark.parametrize("recipe", RECIPES)
def test_sentencepiece_matches_its_library(recipe):
    reference = save_pieces("pieces", recipe)  # known by its content
    size = reference.vocab_size()
    texts = ["", " ", "  two", *seeded_strings(1, 500, ["<tool>"])]
    bos = [reference.bos_id()] * (reference.bos_id() >= 0)
    encoded = [[ids, bos + ids] for ids in reference.encode(texts)]
    assert ask("pieces", texts) == encoded

    rng = random.Random(2)
    special = {i for i in range(size) if reference.is_control(i) or reference.is_unknown(i)}
    pools = [range(size), range(130, 259), [reference.piece_to_id("▁")]]
    sequences = [ids[rng.randint(0, 2) : rng.randint(0, len(ids))] for _, ids in encoded]
    sequences += [[rng.choice(rng.choice(pools)) for _ in range(n % 12)] for n in range(1000)]
    for ids, (kept, skipped) in zip(sequences, ask("pieces", sequences), strict=True):
        assert skipped == reference.decode([i for i in ids if i not in special]), ids
        assert kept == skipped or special & set(ids)

    pieces = [reference.id_to_piece(i) for i in range(size)]
    (facts,) = ask("pieces", [{"find": [*pieces, "no such token"]}])
    assert facts == {"ids": [*range(size), None], "vocab_size": size, "special_prefix": bos}


def test_sentencepiece_with_special_and_added_tokens():
    reference = save_pieces()
    unprefixed = save_pieces()
    unprefixed.override_normalizer_spec(add_dummy_prefix=False)
    the, fox = reference.encode(["the", "fox"])
    ids = [1, *the, 2, *fox]
    assert ask("tokenizer.model", ["<s>the</s>fox", ids]) == [
        [ids, [1, *ids]],
        ["<s> the</s> fox", "the fox"],
    ]

    added = {SIZE: {"content": "<|end|>", "special": True}, SIZE + 1: {"content": "<tool>"}}
    settings = {"added_tokens_decoder": added, "add_bos_token": False, "add_eos_token": True}
    settings |= {"eos_token": "<|end|>", "legacy": False}
    Path("tokenizer_config.json").write_text(json.dumps(settings))
    ids = [*the, SIZE + 1, *unprefixed.encode("fox"), SIZE]
    assert ask("tokenizer.model", ["the<tool>fox<|end|>", ids]) == [
        [ids, [*ids, SIZE]],
        ["the<tool>fox<|end|>", "the<tool>fox"],
    ]

    Path("tokenizer_config.json").write_text('{"add_prefix_space": false}')
    assert ask("tokenizer.model", ["fox"])[0][0] == unprefixed.encode("fox") != fox

    Path("added_tokens.json").write_text(json.dumps({"<far>": SIZE + 5}))
    assert f'"<far>" has the id {SIZE + 5}' in refusal("tokenizer.model")


def test_a_model_with_only_sentencepiece(llama):
    model = copy_model(llama)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (model / name).unlink()
    (model / "chat_template.jinja").write_text("{{ bos_token + messages[0].content + eos_token }}")
    reference = save_pieces(model / "tokenizer.model")
    rows = [{"prompt": "the quick fox 😀"}]
    ids = reference.encode(rows[0]["prompt"])
    assert tokenize(rows, "--model", model, "--add-special-tokens") == [[1, *ids]]
    assert tokenize([chat(rows[0]["prompt"])], "--model", model) == [[1, *ids, 2]]

    flags = ["--return-token-ids", "--max-new-tokens", 40, "--termination-id", -1]
    flags += ["--temperature", 2, "--top-k", 0]
    job = generate(model, rows, *flags, "--top-n-logprobs", 5)
    (tokens,) = job.meta("generated_token_ids")
    text = reference.decode([*ids, *(i for i in tokens if i > 2)]).removeprefix(rows[0]["prompt"])
    assert job.responses == [text]
    for token in sum(job.meta("top_logprobs")[0], []):
        after = reference.decode([*ids, token["id"]]).removeprefix(rows[0]["prompt"])
        assert token["token"] == (after if token["id"] > 2 else reference.id_to_piece(token["id"]))

    clean = (text[i : i + 3] for i in range(10, len(text)))
    word = next(w for w in clean if w.isprintable() and "\ufffd" not in w)
    stopped = generate(model, rows, *flags, f"--stop-words={word}")
    assert stopped.responses == [text[: text.index(word)]]
    assert len(stopped.meta("generated_token_ids")[0]) < len(tokens)


def test_the_tokenizers_own_end_token_ends_a_response(llama):
    reference = save_pieces("own.model", "renamed", eos_id=7)
    job = generate(llama, token_rows([3]), "--tokenizer", "own.model")
    assert reference.eos_id() == 7
    assert "7" in job.stderr.split("end ids")[1].splitlines()[0].replace(",", " ").split()


def test_damaged_sentencepiece_models_are_refused():
    save_pieces()
    whole = Path("tokenizer.model").read_bytes()
    rng = random.Random(3)
    for size in [0, 16, *rng.sample(range(len(whole)), 20)]:
        Path("cut.model").write_bytes(whole[:size])
        assert "cut.model" in refusal("cut.model")
    for _ in range(40):
        changed = bytearray(whole)
        changed[rng.randrange(len(whole))] = rng.randrange(256)
        Path("changed.model").write_bytes(changed)
        assert run_driver("changed.model", ["the fox 😀", [5, 300, 400]]).returncode in (0, 1)

    Path("llama3.model").write_text("IQ== 0\nIg== 1\n")
    assert "tiktoken" in refusal("llama3.model")
    Path("rules.tsv").write_text("61\t41\n")
    save_pieces(denormalization_rule_tsv="rules.tsv")
    assert "denormalization" in refusal("tokenizer.model")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {
            "add_prefix_space": True,
            "add_bos_token": True,
            "added_tokens_decoder": {50257: {"content": "<pad>", "special": True}},
        },
    ],
)
def test_gpt2_files_match_transformers(settings):
    vocab, merges = save_gpt2_files(hub_model("openai-community/gpt2") / "tokenizer.json", "gpt2")
    if settings:
        Path("gpt2/tokenizer_config.json").write_text(json.dumps(settings))
    reference = transformers.GPT2Tokenizer.from_pretrained("gpt2")
    texts = seeded_strings(1, 500, ["<|endoftext|>", "<pad>"])
    encoded = [[reference.encode(t, add_special_tokens=a) for a in (False, True)] for t in texts]
    sequences = [ids[1:-1] for ids, _ in encoded]
    decoded = [
        [reference.decode(ids, skip_special_tokens=skip) for skip in (False, True)]
        for ids in sequences
    ]
    assert ask(vocab, texts + sequences) == encoded + decoded
    assert ask(merges, texts[:5]) == encoded[:5]


def test_gpt2_files_are_found_by_any_usual_name(tiny):
    source = hub_model("openai-community/gpt2") / "tokenizer.json"
    rows = [{"prompt": "naïve café<|endoftext|> 12345"}]
    expected = [Tokenizer.from_file(str(source)).encode(rows[0]["prompt"]).ids]
    vocab, merges = save_gpt2_files(source, "megatron", "gpt2")
    for path in (vocab, merges, "megatron"):
        assert tokenize(rows, "--tokenizer", path) == expected
    model = copy_model(tiny / "gpt2")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (model / name).unlink()
    assert "--tokenizer" in chorus("tokenize", "--model", model, code=1).stderr
    save_gpt2_files(source, model)
    assert tokenize(rows, "--model", model) == expected

    save_pieces("megatron/other.model")
    assert "several tokenizers" in chorus("tokenize", "--tokenizer", "megatron", code=1).stderr


def test_bad_gpt2_files_are_refused():
    Path("vocab.json").write_text(json.dumps({"a": 0, "b": 1, "ab": 2}))
    assert "no merges.txt" in refusal("vocab.json")
    for merges, message in [
        ("", "merges.txt is empty"),
        ("#version: 0.2\na b\na\n", "merges.txt: line 3"),
        ("b a\n", 'needs the token "ba"'),
    ]:
        Path("merges.txt").write_text(merges)
        assert message in refusal("vocab.json")
    for ending in (b"\r\n", b"\r", b" \n \n"):
        Path("merges.txt").write_bytes(b"#version: 0.2" + ending + b"a b" + ending)
        assert ask("vocab.json", ["aba"]) == [[[2, 0], [2, 0]]]

    shutil.copy("merges.txt", "lone-merges.txt")
    assert "lone-vocab.json" in refusal("lone-merges.txt")
    Path("tokenizer_config.json").write_text('{"tokenizer_class": "CLIPTokenizer"}')
    assert "CLIPTokenizer" in refusal("vocab.json")
