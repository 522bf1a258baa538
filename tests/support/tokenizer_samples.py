"""Seeded text that is hard to tokenize."""

import random

_WORDS = (
    "the The THE quick fox tokenizer HelloWorld camelCase XMLParser snake_case naïve Straße "
    "İstanbul ǅungla ΟΔΥΣΣΕΥΣ Ελληνικά привет Мир שלום مرحبا नमस्ते தமிழ் สวัสดี 你好 世界 "
    "こんにちは カタカナ ｶﾞ 한국어 ﬁne Ⅻ ㍿ ﷺ ſ 𝒳 𐐀𐐨"
)
_CONTRACTIONS = "'s 't 're 've 'm 'll 'd 'S 'LL 'Re 'ſ ’s don't I'M we'll ''"
_NUMBERS = "0 7 42 123 1234 1234567 3.14 1,000 -5 ٣٤٥ ४२ １２ ² ½ 〇 x86 2nd"
_SYMBOLS = (
    '. , ! ?! ... - -- _ / // \\ ( ) [] {} < > <| |> <0x41> # $ + = ^ ` ~ " « 。 、 ！ … € ▁ Ġ'
)
_EMOJI = "😀 👍🏽 👩\u200d👩\u200d👧 🇳🇿 ❤\ufe0f 1\ufe0f\u20e3 🫠"
_MARKS = "e\u0301 \u0301 \u0323\u0307 \u0307\u0323 A\u030a \u212b \u0344 \u1112\u1161\u11ab \u11a7"
_SPACES = "\t\n\v\f\r \x85\xa0\u1680\u180e\u2000\u2003\u200a\u200b\u2028\u2029\u202f\u205f\u3000"
_CONTROLS = "\x00\x01\x04\x1b\x1c\x1f\x7f\x80\xad\u200c\u200d\u202e\ufeff\ufffd\uffff\U0010ffff"

_GROUPS = [
    *[_WORDS.split(" ")] * 4,
    *[[" "]] * 3,
    [" ", "  ", "    ", "\n", "\n\n", "\r\n", " \n", "\n ", "\t"],
    *(group.split(" ") for group in (_CONTRACTIONS, _NUMBERS, _SYMBOLS, _EMOJI, _MARKS)),
    list(_SPACES),
    list(_CONTROLS),
]


def _any_character(rng):
    code_point = rng.randrange(rng.choice([0x80, 0x800, 0x3400, 0x20000, 0x110000]))
    return "?" if 0xD800 <= code_point < 0xE000 else chr(code_point)


def _piece(rng, extra_pieces):
    draw = rng.random()
    if draw < 0.12:
        return _any_character(rng)
    if draw < 0.24 and extra_pieces:
        piece = rng.choice(extra_pieces)
        return piece if rng.random() < 0.85 else piece[:-1]
    piece = rng.choice(rng.choice(_GROUPS))
    return piece * rng.randint(2, 9) if draw > 0.95 else piece


def seeded_strings(seed, count, extra_pieces=()):
    """`count` non-empty strings. `extra_pieces`, such as added tokens, appear whole and cut."""
    rng = random.Random(seed)
    extra_pieces = list(extra_pieces)
    return [
        "".join(_piece(rng, extra_pieces) for _ in range(rng.randint(1, rng.choice([3, 12, 30]))))
        or " "
        for _ in range(count)
    ]
