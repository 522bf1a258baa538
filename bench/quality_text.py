"""The text that quantised models are scored on, and which of its tokens count."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

from tokenizers import Tokenizer

WINDOW_TOKENS = 512
# llama-perplexity scores only the second half of a window, less one token, and so does chorus here.
CONTEXT_TOKENS = WINDOW_TOKENS // 2 + 1


def python_prose() -> str:
    """The paragraphs of the language reference that ships with Python, without code and tables."""
    blocks = (block for name in sorted(topics) for block in topics[name].split("\n\n"))
    prose = (b for b in blocks if len(b) > 200 and not re.search(r"^[^\w\"(“]", b, re.MULTILINE))
    # Some topics contain others, and a repeat would be too easy to predict.
    return "\n\n".join(dict.fromkeys(" ".join(block.split()) for block in prose))


@dataclass(frozen=True)
class Sample:
    text: str
    tokens: list[int]  # the start of the text, in whole windows
    start: list[int]  # the tokenizer's BOS, if it adds one

    def windows(self) -> list[list[int]]:
        """As in llama-perplexity, a BOS takes the place of each window's first token."""
        batches = itertools.batched(self.tokens, WINDOW_TOKENS)
        return [[*self.start, *batch[len(self.start) :]] for batch in batches]


def take_sample(model: Path, text: str, windows: int) -> Sample:
    encoding = Tokenizer.from_file(str(model / "tokenizer.json")).encode(text)
    if len(encoding.ids) < (needed := windows * WINDOW_TOKENS):
        raise SystemExit(f"the text has {len(encoding.ids)} tokens, and --windows needs {needed}")
    start = encoding.ids[:1] if encoding.special_tokens_mask[0] else []
    return Sample(text, encoding.ids[:needed], start)
