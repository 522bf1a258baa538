"""Kimi's tiktoken.model, against tiktoken's algorithm written out here with Kimi's own pattern."""

import base64
import json

import pytest
import regex
from support.cli import chorus, write_rows
from support.models import copy_model
from support.tokenizer_samples import seeded_strings
from test_tokenizer import ask, run_driver
from tokenizers import Tokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

UPPER = r"[[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]&&[^\p{Han}]]"
LOWER = r"[[\p{Ll}\p{Lm}\p{Lo}\p{M}]&&[^\p{Han}]]"
LEAD, ENDING = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
WORD = regex.compile(
    rf"\p{{Han}}+|{LEAD}{UPPER}*{LOWER}+{ENDING}|{LEAD}{UPPER}+{LOWER}*{ENDING}|\p{{N}}{{1,3}}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+".replace(r"\s", r"\p{White_Space}"),
    regex.V1,
)
# Each of these is a token only if the pattern keeps it in one word, as no merge leads to it.
WHOLE = ["漢字", "漢a", "a漢", "ABCdef", "abcDEF", "かな漢", "it's", "1234", "123", "々〆"]
LISTED = {0: ("[BOS]", True), 1: ("[EOS]", True), 3: ("<|call|>", False), 255: ("[PAD]", True)}


def encode(ranks, added, text):
    ids = []
    for part in regex.split("(" + "|".join(map(regex.escape, added)) + ")", text):
        if part in added:
            ids.append(added[part])
            continue
        for word in map(str.encode, WORD.findall(part)):
            pieces = [word] if word in ranks else [bytes([byte]) for byte in word]
            while pairs := [
                (ranks[a + b], i)
                for i, (a, b) in enumerate(zip(pieces, pieces[1:], strict=False))
                if a + b in ranks
            ]:
                _, at = min(pairs)
                pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
            ids += [ranks[piece] for piece in pieces]
    return ids


def save_tiktoken(folder, llama, count=None):
    """Returns the ranks and the added tokens."""
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    vocab = Tokenizer.from_file(str(llama / "tokenizer.json")).get_vocab()
    ranked = [bytes(map(byte_of.get, token)) for token in sorted(vocab, key=vocab.get)[3:]]
    ranked = list(dict.fromkeys(ranked + [word.encode() for word in WHOLE]))[:count]
    lines = [f"{base64.b64encode(token).decode()} {rank}\n" for rank, token in enumerate(ranked)]
    (folder / "tiktoken.model").write_text("".join(lines))
    listed = {len(ranked) + i: {"content": c, "special": s} for i, (c, s) in LISTED.items()}
    config = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": listed}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    added = {
        listed[id]["content"] if id in listed else f"<|reserved_token_{id}|>": id
        for id in range(len(ranked), len(ranked) + 256)
    }
    return {token: rank for rank, token in enumerate(ranked)}, added


def test_ids_and_text(llama, tmp_path):
    ranks, added = save_tiktoken(tmp_path, llama)
    texts = [*WHOLE, *seeded_strings(1, 500, [*WHOLE, *list(added)[:5], "[PAD]"])]
    expected = [encode(ranks, added, text) for text in texts]
    assert ask(tmp_path / "tiktoken.model", texts) == [[ids, ids] for ids in expected]
    assert [whole for whole, _ in ask(tmp_path / "tiktoken.model", expected)] == texts
    ids = encode(ranks, added, "[BOS]a<|call|>[EOS]")
    assert ask(tmp_path / "tiktoken.model", [ids])[0][1] == "a<|call|>"


def test_a_converted_model_keeps_it(llama):
    model = copy_model(llama)
    (model / "tokenizer.json").unlink()
    ranks, added = save_tiktoken(model, llama, count=260)
    chorus("convert", "--model", model, "--output", "saved")
    text = "the river[EOS]"
    for source in (["--model", model], ["--megatron-model-path", "saved"]):
        row = json.loads(chorus("tokenize", write_rows([text]), *source).stdout)
        assert row["prompt_token_ids"] == encode(ranks, added, text)


@pytest.mark.parametrize(
    ("file", "edit", "message"),
    [
        ("tokenizer_config.json", lambda text: "{}", "tokenizer_class TikTokenTokenizer"),
        ("tiktoken.model", lambda text: text.replace(" 1\n", " 7\n"), "line 2 is not the Base64"),
        ("tiktoken.model", lambda text: "!" + text, "line 1 is not the Base64"),
        ("tiktoken.model", lambda text: "YQ== 0\nYQ== 1\n", "line 2 repeats a token"),
        ("tiktoken.model", lambda text: "YQ== 0\n", "lacks a token for some byte"),
    ],
)
def test_a_bad_file_is_named(llama, tmp_path, file, edit, message):
    save_tiktoken(tmp_path, llama)
    (tmp_path / file).write_text(edit((tmp_path / file).read_text()))
    error = run_driver(tmp_path / "tiktoken.model", []).stderr.decode()
    assert "tiktoken.model" in error and message in error
