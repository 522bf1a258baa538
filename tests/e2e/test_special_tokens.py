"""A prompt gets the tokens that AutoTokenizer gives it, and a response joins on to its prompt."""

import base64
import json
from pathlib import Path

import pytest
import transformers
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.models.utils import postprocess_generated_text
from openai.types import Completion
from openai.types.chat import ChatCompletion
from support.cli import DETAILS, chat, chorus, generate, read_rows, run_job, write_rows
from support.models import assert_matches_transformers, copy_model, edit_json
from support.small_tokenizers import make_it_say, with_llama2_tokenizer, with_tokens
from support.tokenizer_samples import seeded_strings
from test_tokenizer import TEKKEN, ask
from test_tokenizer_formats import save_gpt2_files
from tokenizers import Tokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

PROMPTS = ["the boats", "wait the river", "naïve 42", "<s>the river"]


def ids_of(model, rows, *flags):
    lines = chorus("tokenize", write_rows(rows), "--model", model, *flags).stdout.split("\n")[:-1]
    return [json.loads(line)["prompt_token_ids"] for line in lines]


def test_score_and_generate_equal_the_harness_with_no_flags(llama):
    model = with_llama2_tokenizer(llama)
    harness = HFLM(str(model), device="cpu", dtype="float32")
    assert harness.tok_encode("the")[0] == 1

    def requests(kind, arguments):
        return [Instance(kind, {}, one, 0) for one in arguments]

    pairs = [(prompt, end) for prompt in ["", *PROMPTS] for end in (" wait", " the boats wait")]
    rows = [{"prompt": prompt, "continuation": end} for prompt, end in pairs]
    scores = run_job("score", model, rows, "--dtype", "fp32").responses
    expected = harness.loglikelihood(requests("loglikelihood", pairs), disable_tqdm=True)
    assert [s["logprob"] for s in scores] == pytest.approx([e[0] for e in expected], abs=1e-3)

    job = generate(model, PROMPTS, "--dtype", "fp32", "--return-token-ids")
    settings = {"until": ["</s>"], "max_gen_toks": 30, "do_sample": False}
    asked = requests("generate_until", [(prompt, settings) for prompt in PROMPTS])
    texts = harness.generate_until(asked, disable_tqdm=True)
    # The harness decodes a continuation alone, and so loses its first space.
    assert [text.removeprefix(" ") for text in job.responses] == texts
    assert job.meta("prompt_token_ids") == [harness.tok_encode(prompt) for prompt in PROMPTS]


def test_a_reply_is_scored_as_the_finished_chat_has_it(llama):
    model = with_llama2_tokenizer(llama)
    (model / "chat_template.jinja").write_text(
        "{{ messages[0].content }}\n{{ messages[1].content if messages[1] is defined }}"
    )
    row = chat("Who?") | {"continuation": "the boats"}
    (score,) = run_job("score", model, [row], "--return-token-ids", "--per-token").responses
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    whole = tokenizer.apply_chat_template(chat("Who?", "the boats")["messages"])["input_ids"]
    assert score["context_token_ids"] + score["token_ids"] == whole
    assert "".join(token["token"] for token in score["tokens"]) == "the boats"


def test_bos_in_every_command(llama):
    model = with_llama2_tokenizer(llama)
    encode = transformers.AutoTokenizer.from_pretrained(model).encode
    for flags, adds in [([], True), (["--no-add-special-tokens"], False)]:
        expected = [encode("the boats", add_special_tokens=adds)]
        assert ids_of(model, ["the boats"], *flags) == expected
        for name in ("generate", "lookahead"):
            job = run_job(name, model, ["the boats"], "--return-token-ids", *flags)
            assert job.meta("prompt_token_ids") == expected
        row = {"prompt": "the boats", "continuation": " wait"}
        (score,) = run_job("score", model, [row], "--return-token-ids", *flags).responses
        assert [score["context_token_ids"]] == expected
    generate(model, [*PROMPTS[:3], chat("Hi")], *DETAILS, "--dtype", "fp32")
    assert_matches_transformers(model, "out.jsonl", "--greedy")


def test_a_continuation_keeps_its_first_space(tiny):
    said = ["▁boats", "▁wait", "<0xE2>", "<0x82>", "<0xAC>", "▁the", "</s>"]
    model = make_it_say(with_llama2_tokenizer(tiny / "mistral"), said)
    (model / "chat_template.jinja").write_text("{{ messages[0].content }}")
    stopped = {"prompt": "boats", "sampling": {"stop": " wait"}}
    job = generate(model, ["boats", chat("boats"), stopped], "--top-n-logprobs", 1)
    assert job.responses == [" wait€ the", "wait€ the", ""] and job.meta("stop")[2] == " wait"
    assert job.meta("top_logprobs")[0][0][0]["token"] == " wait"
    assert (
        generate(model, [chat("boats")], "--continue-final-message").responses == job.responses[:1]
    )

    def answer(url, **body):
        body |= {"temperature": 0, "max_tokens": 5}
        write_rows([{"custom_id": "a", "method": "POST", "url": url, "body": body}])
        chorus("generate", "in.jsonl", "out.jsonl", "--model", model, "--overwrite")
        return read_rows("out.jsonl")[0]["response"]["body"]

    (plain,) = Completion(**answer("/v1/completions", prompt="boats", logprobs=1)).choices
    assert plain.logprobs.tokens == [" wait", "", "", "€", " the"]
    assert plain.logprobs.text_offset == [0, 5, 5, 5, 6] and plain.text == " wait€ the"
    body = answer("/v1/chat/completions", **chat("boats"), logprobs=True)
    (reply,) = ChatCompletion(**body).choices
    joined = b"".join(bytes(token.bytes) for token in reply.logprobs.content)
    assert joined.decode() == reply.message.content == "wait€ the"


NEW = {"lstrip": False, "rstrip": False, "single_word": False, "normalized": False}
SIDE_FILES = [
    {
        "tokenizer_config.json": {
            "added_tokens_decoder": {
                "522": NEW | {"content": "</think>", "special": False, "rstrip": True},
                "521": NEW | {"content": "<think>", "special": False},
                "1": NEW | {"content": "<|im_start|>", "special": True, "lstrip": True},
            },
            "pad_token": "<pad>",
        },
        "added_tokens.json": {"<tool>": 523},
    },
    {
        "added_tokens.json": {"</think>": 522, "<think>": 521, "<pad>": 523, "<|im_end|>": 2},
        "special_tokens_map.json": {"pad_token": "<pad>", "additional_special_tokens": ["<tool>"]},
    },
    {"tokenizer_config.json": {"extra_special_tokens": ["<tool>", "def"], "add_bos_token": True}},
]


def assert_same_as(reference, path, pieces=()):
    texts = seeded_strings(1, 300, pieces)
    encoded = [[reference.encode(t, add_special_tokens=a) for a in (False, True)] for t in texts]
    decoded = [
        [reference.decode(ids, skip_special_tokens=skip) for skip in (False, True)]
        for ids, _ in encoded
    ]
    assert ask(path, texts + [ids for ids, _ in encoded]) == encoded + decoded


@pytest.mark.parametrize("files", SIDE_FILES)
def test_tokens_that_only_the_side_files_declare(llama, files):
    model = copy_model(llama)
    for name, content in files.items():
        if not (model / name).exists():
            (model / name).write_text("{}")
        edit_json(model / name, **content)
    pieces = ["<think>", "</think>", "<pad>", "<tool>", "<|im_start|>", "<|im_end|>", "def"]
    reference = transformers.AutoTokenizer.from_pretrained(model)
    assert_same_as(reference, model / "tokenizer.json", pieces)


@pytest.mark.parametrize("settings", [{}, {"legacy": True}, {"add_prefix_space": False}])
def test_llamas_class_brings_its_own_pipeline(llama, settings):
    model = with_llama2_tokenizer(llama)
    edit_json(model / "tokenizer_config.json", tokenizer_class="LlamaTokenizer", **settings)
    reference = transformers.AutoTokenizer.from_pretrained(model)
    assert type(reference).__name__ == "LlamaTokenizer"
    assert_same_as(reference, model / "tokenizer.json", ["<s>", "</s>"])


def test_qwens_vocabulary_and_merges(llama):
    vocab, _ = save_gpt2_files(llama / "tokenizer.json", "qwen")
    Path("qwen/tokenizer_config.json").write_text('{"tokenizer_class": "Qwen2Tokenizer"}')
    assert_same_as(transformers.AutoTokenizer.from_pretrained("qwen"), vocab, ["<|endoftext|>"])


def test_a_model_with_only_tekken(llama):
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    vocab = Tokenizer.from_file(str(llama / "tokenizer.json")).get_vocab()
    ranked = [bytes(map(byte_of.get, token)) for token in sorted(vocab, key=vocab.get)[3:]]
    special = ["<unk>", "<s>", "</s>", "[INST]", "<pad>"]
    tekken = {
        "config": {
            "pattern": "|".join(TEKKEN),
            "default_vocab_size": 521,
            "default_num_special_tokens": 9,
        },
        "special_tokens": [{"rank": i, "token_str": name} for i, name in enumerate(special)],
        "vocab": [{"token_bytes": base64.b64encode(token).decode()} for token in ranked],
    }
    model = copy_model(llama)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (model / name).unlink()
    (model / "tekken.json").write_text(json.dumps(tekken))
    reference = convert_tekken_tokenizer(str(model / "tekken.json"))
    texts = ["the text is wrapped", *seeded_strings(1, 300, ["[INST]", "<SPECIAL_7>", "self"])]
    # Mistral's own library starts every text with BOS.
    expected = [[1, *reference.encode(text, add_special_tokens=False)] for text in texts]
    assert ids_of(model, [{"text": text} for text in texts]) == expected
    assert generate(model, texts[:1]).meta("prompt_tokens") == [len(expected[0])]


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize("tags", [("<think>", "</think>"), ("[THINK]", "[/THINK]")])
def test_split_reasoning(tiny, tags, special):
    start, end = tags
    model = with_tokens(tiny / "mistral", *tags, special=special)
    make_it_say(model, ["Q", start, "a", end, "Ċ", "b", "<|im_end|>"])
    cut = {"prompt": "Q", "sampling": {"max_new_tokens": 2}}
    job = generate(model, ["Q", "Q" + start, cut, end], "--split-reasoning")
    assert list(job.rows[0]) == ["prompt", "response", "response_reasoning", "response_meta"]
    assert [row["response_reasoning"] for row in job.rows] == ["a", "a", "a", ""]
    assert job.responses == ["b", "b", "", "\nb"]


@pytest.mark.parametrize("kind", ["special", "added", "spelled"])
def test_stop_words_wait_for_the_answer(tiny, kind):
    start, end = ["<think>"], ["</think>"]
    if kind == "spelled":
        start, end = ["<thi", "nk>"], ["</th", "ink>"]
    model = with_tokens(tiny / "mistral", *start, *end, special=kind == "special")
    make_it_say(model, ["Q", *start, "a", "Ċ", "c", *end, "Ġ", "b", "d", "e", "<|im_end|>"])
    words = ["\n", " ", "a", "e"]
    rows = [{"prompt": p, "sampling": {"stop": words}} for p in ("Q", "Q<think>", "b")]
    rows.append({"prompt": "Q", "sampling": {"stop": ["</think>"]}})
    job = generate(model, rows, "--split-reasoning")
    whole = postprocess_generated_text("<think>a\nc</think> bde", words, "</think>")
    assert job.responses == [whole, whole, "d", ""] and job.meta("finish_reason") == ["stop"] * 4
    assert [row["response_reasoning"] for row in job.rows] == ["a\nc", "a\nc", "", "a\nc"]


def test_a_tokenizer_that_was_saved_for_training_ends_no_prompt(llama):
    model = with_llama2_tokenizer(llama)
    usual = transformers.AutoTokenizer.from_pretrained(model).encode("the boats")
    trained = transformers.AutoTokenizer.from_pretrained(
        model, add_bos_token=True, add_eos_token=True
    )
    trained.save_pretrained(model)
    assert ids_of(model, ["the boats"], "--add-special-tokens") == [trained.encode("the boats")]
    assert trained.encode("the boats") == [*usual, 2]
    job = ["generate", write_rows(["the boats"] * 2), "out.jsonl", "--model", model, *DETAILS]
    chorus(*job, "--max-samples", 1)
    chorus(*job)
    assert [r["response_meta"]["prompt_token_ids"] for r in read_rows("out.jsonl")] == [usual] * 2


def test_a_reply_ends_where_its_template_ends_a_turn(tiny):
    model = make_it_say(with_tokens(tiny / "mistral", "<eot>"), ["Q", "a", "<eot>", "b", "a"])
    template = "{% for m in messages %}{{ m.content }}<eot>\n{% endfor %}"
    (model / "chat_template.jinja").write_text(template + "{{ 'Q' if add_generation_prompt }}")
    stopped = {"prompt": "Q", "sampling": {"stop": ["<eot>"]}}
    job = generate(model, [chat("Hi"), "Q", stopped], "--max-new-tokens", 4)
    assert job.responses == ["a", "aba", "a"]
    assert job.meta("finish_reason") == ["eos", "length", "stop"]


@pytest.mark.parametrize("family", ["mistral", "llama"])
def test_the_switch_that_mends_mistrals_pattern(tiny, family):
    model = copy_model(tiny / family)
    spec = json.loads((model / "tokenizer.json").read_text())
    split = {"type": "Split", "pattern": {"Regex": r"\S"}, "behavior": "Isolated", "invert": False}
    steps = [split, spec["pre_tokenizer"] | {"use_regex": False}]
    spec["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    vocab = spec["model"]["vocab"]  # transformers looks only at large ones
    vocab |= {f"<unused{i}>": i for i in range(len(vocab), 100_001)}
    (model / "tokenizer.json").write_text(json.dumps(spec))
    edit_json(model / "config.json", transformers_version="4.50.0")
    edit_json(model / "tokenizer_config.json", fix_mistral_regex=True)
    assert_same_as(transformers.AutoTokenizer.from_pretrained(model), model / "tokenizer.json")
