"""Rows for score, lookahead and decide, and their figures as transformers computes them."""

import math

import check_output
import torch
from support.cli import chat
from support.models import load_reference
from transformers.decision.template_utils import Question

STORY = "It was late, and the naïve clerk of 東京 had not yet wrapped the text. 😀"
SCORE_ROWS = [
    {"text": STORY},
    {"prompt": STORY, "continuation": " He did so at once."},
    {"prompt": STORY + " He ", "choices": ["the", "a", "is", "wrapped it", "went home, at last"]},
    chat("Name a river.") | {"continuation": "The Nile."},
    {"prompt": "", "continuation": "def"},
    {"prompt_token_ids": [5, 6, 7]},
]
LOOKAHEAD_ROWS = [{"prompt": STORY}, {"prompt": "def"}, chat("Name a river.")]
QUESTIONS = {
    "late": {"type": "noul", "instructions": "Is it late?"},
    "done": {"type": "yes_no", "instructions": "Done?", "criteria": {"true": "It is wrapped"}},
    "who": {
        "type": "choice",
        "instructions": "Who is it about?",
        "criteria": {"clerk": "An office worker", "king": None, "cook": "Makes food"},
    },
    "mood": {"type": "score", "instructions": "How calm?", "criteria": ["Not", "A bit", "Very"]},
}
DECIDE_ROWS = [
    {"state": STORY, "questions": QUESTIONS},
    {"state": {"hour": 23}, "questions": {"late": QUESTIONS["late"]}},
]
JOBS = {
    "score": (SCORE_ROWS, ["--per-token", "--return-token-ids"]),
    "lookahead": (LOOKAHEAD_ROWS, ["--depth", 3, "--top-n-logprobs", 2, "--return-token-ids"]),
    "decide": (DECIDE_ROWS, ["--return-token-ids"]),
}


def scores_in(job):
    return [one for score in job.responses for one in score.get("choices", [score])]


def confidence_of(answer):
    """As transformers has it. That gives none for yes or no, which is a choice of two."""
    options = [str(i) for i in range(len(answer["probabilities"]))]
    kind = "score" if answer["type"] == "score" else "choice"
    question = Question("", kind, "", options, options, options)
    return question.answer(list(answer["probabilities"].values()))["confidence"]


class Reference:
    """Gathers each figure's error, in log-probability."""

    def __init__(self, folder):
        self.model = load_reference(folder)
        self.tokenizer = check_output.load_tokenizer(folder)
        self.errors = []

    @torch.no_grad()
    def table(self, ids):
        logits = self.model(torch.tensor([ids]), use_cache=False).logits
        return logits[0].double().log_softmax(-1)

    def compare(self, got, want):
        self.errors += [abs(a - float(b)) for a, b in zip(got, want, strict=True)]

    def assert_within(self, dtype):
        assert check_output.within(self.errors, check_output.TOLERANCE[dtype]), max(self.errors)

    def text(self, ids, **options):
        return self.tokenizer.decode(ids, clean_up_tokenization_spaces=False, **options)

    def score(self, job, exact):
        for score in scores_in(job):
            context, ids = score["context_token_ids"], score["token_ids"]
            table = self.table(context + ids[:-1])[len(context) - 1 :]
            want = table[range(len(ids)), ids]
            assert score["num_tokens"] == len(ids)
            self.compare([-token["token_loss"] for token in score["tokens"]], want)
            mean = [score["logprob"] / len(ids), -math.log(score["perplexity"])]
            self.compare(mean, [want.mean()] * 2)
            for token, best in zip(score["tokens"], table, strict=True):
                self.compare(token["topk_logprobs"], best.topk(5).values)
                assert token["topk_tokens"][0] == token["most_likely_token"]
                if exact:
                    assert token["topk_tokens"] == [self.text([i]) for i in best.topk(5).indices]
            if exact:
                assert score["is_greedy"] == (table.argmax(-1).tolist() == ids)
        for score in job.responses:
            if sums := [choice["logprob"] for choice in score.get("choices", [])]:
                assert score["best"] == sums.index(max(sums))

    def lookahead(self, job, exact):
        for prompt, branches in zip(job.meta("prompt_token_ids"), job.responses, strict=True):
            best = self.table(prompt)[-1].topk(5)
            self.compare([branch["logprobs"][0] for branch in branches], best.values)
            for first, branch in zip(best.indices, branches, strict=True):
                ids = branch["token_ids"]
                table = self.table(prompt + ids[:-1])[len(prompt) - 1 :]
                self.compare(branch["logprobs"], table[range(len(ids)), ids])
                for top, row in zip(branch["top_logprobs"], table, strict=True):
                    self.compare([entry["logprob"] for entry in top], row.topk(2).values)
                assert len(ids) == 3 or ids[-1] == self.tokenizer.eos_token_id
                assert branch["text"] == self.text(ids, skip_special_tokens=True)
                if exact:
                    assert ids == [first, *table[1:].argmax(-1).tolist()]

    def decide(self, job, exact):
        for answer in (answer for answers in job.responses for answer in answers.values()):
            labels = self.table(answer["prompt_token_ids"])[-1, answer["label_token_ids"]]
            got = [*answer["probabilities"].values(), answer["label_mass"]]
            self.compare(map(math.log, got), [*labels.log_softmax(0), labels.logsumexp(0)])
            shares, count = labels.softmax(0), len(labels)
            self.compare([answer["confidence"]], [confidence_of(answer)])
            if answer["type"] == "score":
                self.compare([answer["score"]], [shares @ torch.arange(count).double()])
            elif answer["type"] != "choice":
                self.compare([answer["noul"]], [shares[0]])
            elif exact:
                assert answer["choice"] == list(answer["probabilities"])[shares.argmax()]
