"""Which tokens chorus score counts, where they stand in the text, and its page."""

import html.parser
import itertools
import random
import unicodedata
from pathlib import Path

import check_output
import pytest
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from support.cli import chat, chorus, run_job, token_rows, write_rows
from support.machine import hub_model
from support.models import copy_model, edit_json
from support.scoring import STORY, Reference, scores_in
from support.tokenizer_samples import seeded_strings
from test_tokenizer_formats import save_pieces

WINDOW = 24
WORDS = "the of a Paris is blue 42 naïve café 東京 привет 😀 don't , . ( river wide".split()  # noqa: SIM905


def score(model, rows, *flags, **options):
    return run_job("score", model, rows, *flags, **options)


@pytest.fixture(scope="module")
def gpt2():
    return hub_model("openai-community/gpt2", weights=True)


@pytest.fixture(scope="module")
def harness(gpt2):
    # Its cache of logits gives a wrong sum when two windows have the same input.
    settings = {"max_length": WINDOW, "batch_size": 16, "logits_cache": False}
    return HFLM(str(gpt2), device="cpu", dtype="float32", **settings)


def ask(method, arguments):
    return method([Instance("loglikelihood", {}, one, 0) for one in arguments], disable_tqdm=True)


def assert_close(scores, expected):
    errors = [
        abs(s["logprob"] - e) / s["num_tokens"] for s, e in zip(scores, expected, strict=True)
    ]
    assert check_output.within(errors, check_output.TOLERANCE["fp32"]), max(errors)


@pytest.mark.slow("real-models")
def test_pairs_agree_with_the_harness(gpt2, harness):
    rng = random.Random(0)

    def words(most):
        return " ".join(rng.choices(WORDS, k=rng.randint(1, most)))

    pairs = [("", "Hello there"), ("", "<|endoftext|>Hello"), ("The United States of", " America")]
    pairs += [(words(9) + " " + "river " * 20, "wide")]  # cut from the left
    for _ in range(340):
        before, after = rng.choice(
            [("", " "), (" ", ""), ("", ""), ("  ", " "), ("\n", ""), ("", "\n")]
        )
        pairs.append((words(6) + before, after + words(3)))

    def spans_join(context, continuation):
        start = harness.tok_encode(context.rstrip())
        return harness.tok_encode(context + continuation)[: len(start)] != start

    pairs = [pair for pair in pairs if not spans_join(*pair)]
    assert len(pairs) > 300
    rows = [{"prompt": context, "continuation": rest} for context, rest in pairs]
    scores = score(gpt2, rows, "--dtype", "fp32", "--max-seq-length", WINDOW).responses
    sums, greedy = zip(*ask(harness.loglikelihood, pairs), strict=True)
    assert_close(scores, sums)
    assert [s["is_greedy"] for s in scores] == list(greedy) and any(greedy)


def test_rolling_windows_agree_with_the_harness(gpt2, harness):
    texts = [STORY, STORY * 3, *(" a" * n for n in (1, WINDOW, WINDOW + 1, 2 * WINDOW))]
    job = score(gpt2, [{"text": t} for t in texts], "--dtype", "fp32", "--max-seq-length", WINDOW)
    assert_close(job.responses, ask(harness.loglikelihood_rolling, [(t,) for t in texts]))
    assert "scored in windows" in job.stderr


def test_a_token_that_spans_the_join_belongs_to_the_continuation(gpt2):
    pairs = [("I like bas", "ketball"), ("bas", "ketball"), ("I like ", "tea"), (" ", "a")]
    rows = [{"prompt": context, "continuation": rest} for context, rest in pairs]
    scores = score(gpt2, rows, "--per-token").responses
    scored = ["".join(token["token"] for token in s["tokens"]) for s in scores]
    assert scored == [" basketball", "basketball", " tea", " a"]
    assert scores[0]["context"] == "I like"


def test_a_continuation_of_a_chat_is_tokenized_alone(llama):
    tokenizer, row = check_output.load_tokenizer(llama), chat("Hi")
    [result] = score(llama, [row | {"continuation": "\n\nHello"}], "--return-token-ids").responses
    assert result["context_token_ids"] == check_output.expected_prompt_ids(row, tokenizer)
    assert result["token_ids"] == tokenizer.encode("\n\nHello")


@pytest.mark.parametrize("extra", [0, 1])
def test_a_pair_that_fills_the_context_is_scored_whole(llama, extra):
    reference = Reference(llama)
    count = len(reference.tokenizer.encode(" one two"))
    row = token_rows([64 + extra - count])[0] | {"continuation": " one two"}
    flags = ["--max-seq-length", 64, "--max-batch-size", 1, "--dtype", "fp32"]
    job = score(llama, [row], *flags, "--per-token", "--return-token-ids")
    reference.score(job, exact=True)
    reference.assert_within("fp32")


def test_a_long_continuation_is_scored_in_windows(llama):
    row = {"prompt": "ab", "continuation": " " + STORY}
    flags = ["--max-seq-length", 16, "--dtype", "fp32", "--return-token-ids"]
    [result] = score(llama, [row], *flags).responses
    ids, reference = result["context_token_ids"] + result["token_ids"], Reference(llama)
    total = 0
    for first in range(len(result["context_token_ids"]), len(ids), 16):
        window, scored = ids[: first + 16][-17:], torch.tensor(ids[first : first + 16])
        total += reference.table(window[:-1])[-len(scored) :].gather(1, scored[:, None]).sum()
    assert_close([result], [float(total)])


def assert_tiles(result, text):
    ends = [0, *(token["end"] for token in result["tokens"])]
    assert ends == sorted(ends) and ends[-1] == len(text)
    for token, (start, end) in zip(result["tokens"], itertools.pairwise(ends), strict=True):
        assert (token["start"], token["token"]) == (start, text[start:end])


@pytest.mark.parametrize("kind", ["bytes", "nfc", "llama", "unigram"])
def test_spans_tile_the_text(llama, kind):
    model, flags = copy_model(llama), []
    if kind == "nfc":
        edit_json(model / "tokenizer.json", normalizer={"type": "NFC"})
    elif kind != "bytes":
        save_pieces(recipe=kind)
        flags = ["--tokenizer", "tokenizer.model"]
    texts = ["x" + text for text in seeded_strings(1, 60, ["<|im_end|>"])]
    texts.append(unicodedata.normalize("NFD", "é é é the"))
    results = score(model, [{"text": t} for t in texts], "--per-token", *flags).responses
    for result, text in zip(results, texts, strict=True):
        assert_tiles(result, text)
    if kind != "unigram":
        assert any(token["token"] == "" for r in results for token in r["tokens"])
    if kind in ("bytes", "nfc"):
        # The last token of a character ends where tokenizers says.
        tokenizer = check_output.load_tokenizer(model)
        assert results[-1]["tokens"][-1]["token"] == " the"
        for result, text in zip(results, texts, strict=True):
            if kind == "bytes" or unicodedata.is_normalized("NFC", text):
                offsets = tokenizer(text, return_offsets_mapping=True)["offset_mapping"]
                wanted = [start for start, _ in offsets[1:]] + [len(text)]
                assert [token["end"] for token in result["tokens"]] == wanted


def test_bad_rows_keep_the_keys(llama):
    bad = {
        "the continuation is empty": {"continuation": ""},
        "expected text": {"continuation": 4},
        "null": {"continuation": None},
        "expected a list of texts": {"choices": ["a", 1]},
        "choice 1: the continuation is empty": {"choices": ["a", ""]},
        "both a continuation and choices": {"choices": ["a"], "continuation": "b"},
    }
    rows = [{"prompt": "a"} | row for row in [{"continuation": "b"}, *bad.values()]]
    job = score(llama, rows, "--per-token", code=3)
    assert all(cause in error for cause, error in zip(bad, job.meta("error")[1:], strict=True))
    good, failed = job.responses[:2]
    assert failed == dict.fromkeys(good)


def test_columns_of_a_spreadsheet(llama):
    Path("in.csv").write_text('Question,Options,Answer\nWhy?,"["" So"", "" No""]", No\n')
    source = ["score", "in.csv", "--model", llama, "--prompt-column", "question"]
    wanted = score(llama, [{"prompt": "Why?", "choices": [" So", " No"]}], "--chat")
    logprob = repr(scores_in(wanted)[1]["logprob"])
    assert logprob in chorus(*source, "--choices-column", "options").stdout
    assert logprob in chorus(*source, "--continuation-column", "answer").stdout
    assert "columns are" in chorus(*source, "--continuation-column", "reply", code=2).stderr


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.shaded, self.in_token = set(), set(), "", False
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= dict(attrs).keys()
        self.in_token = "data-tip" in dict(attrs)

    def handle_endtag(self, tag):
        self.in_token = False

    def handle_data(self, data):
        self.shaded += data if self.in_token else ""


@pytest.mark.parametrize("output", ["-", "out.jsonl", "out.csv", "out.parquet", "out/"])
def test_markup_stays_text_on_the_page(llama, output):
    text = '<script>alert(1)</script> "><img src=x onerror=y> &amp; 東京\n</style>'
    rows = [{"prompt": text}, {"prompt": text, "choices": ["\t" + text]}, '{"<b onclick=']
    job = ["score", write_rows(rows), output, "--model", llama, "--html", "page.html"]
    for _ in range(2):  # a finished job writes its page again
        chorus(*job, code=3)
        page = Page("page.html")
        assert page.shaded.startswith(text) and page.shaded.endswith("\t" + text)
        assert page.tags == {"meta", "title", "style", "h1", "h2", "p", "i", "span"}
        assert not {"src", "onerror", "onclick"} & page.attributes
        Path("page.html").unlink()


def test_the_page_replaces_only_a_page(llama):
    Path("mine.html").write_text("mine")
    job = ["score", write_rows(["a"]), "--model", llama, "--html"]
    assert "no page of chorus" in chorus(*job, "mine.html", code=2).stderr
    assert "a file of its own" in chorus(*job, "in.jsonl", "--overwrite", code=2).stderr
    assert "of its own" in chorus(*job, "o.csv.run.json", "--output", "o.csv", code=2).stderr
    assert "--per-token" in score(llama, ["a"], "--html", "p.html").record["command"]
    for _ in range(2):
        chorus(*job, "new/page.html")
    assert Path("mine.html").read_text() == "mine"
    Path("link.html").symlink_to("p.html")
    chorus(*job, "link.html")
    assert Path("link.html").is_symlink()


def test_choices_are_compared_from_the_tokens_that_they_share(gpt2):
    prompt, choices = "I went to the book", ["store", " club"]
    job = score(gpt2, [{"prompt": prompt, "choices": choices}], "--dtype", "fp32")
    reference = Reference(gpt2)
    whole = []
    for choice in choices:
        ids = reference.tokenizer.encode(prompt + choice)
        whole.append(reference.table(ids[:-1])[range(len(ids) - 1), ids[1:]].sum())
    store, club = scores_in(job)
    assert whole[0] > whole[1] and store["logprob"] < club["logprob"]
    assert job.responses[0]["best"] == 0


def test_a_document_is_scored_without_the_chat_template(llama):
    def scored(*flags):
        job = score(llama, [{"page": STORY}], "--prompt-column", "page", "--per-token", *flags)
        return "".join(token["token"] for token in job.responses[0]["tokens"])

    assert scored() == STORY
    assert "<|im_end|>" in scored("--chat")


def test_a_finished_chat_is_scored_whole(llama):
    flags = ["--messages-until-role", "assistant", "--per-token", "--chat-template-kwargs"]
    job = score(llama, [chat("Hi", "Yo")], *flags, '{"add_generation_prompt": false}')
    assert "".join(token["token"] for token in job.responses[0]["tokens"]).endswith(
        "Yo<|im_end|>\n"
    )
