"""text/schema, compared with Python's jsonschema and with pydantic."""

import collections
import datetime
import enum
import json
import random
import re
import subprocess
import uuid
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from support.machine import built
from support.random_schemas import DRAFTS, SchemaMaker, random_value


def run_chorus(jobs):
    lines = [
        {"schema": schema, "texts": [json.dumps(v) for v in values]} for schema, values in jobs
    ]
    done = subprocess.run(
        [built("check_schema")],
        input="".join(json.dumps(line) + "\n" for line in lines).encode(),
        stdout=subprocess.PIPE,
        check=True,
    )
    return [json.loads(line) for line in done.stdout.splitlines()]


def random_jobs(draft, explicit, count=150):
    rng = random.Random(draft)
    maker = SchemaMaker(rng, draft, explicit)
    return [(maker.document(), [random_value(rng) for _ in range(30)]) for _ in range(count)]


def reference(schema):
    return jsonschema.validators.validator_for(schema)(schema)


def written_as(pattern, text):
    """XGrammar matches a pattern with the whole string as it is written in JSON."""
    pattern = re.sub(r"\\u\{(\w+)\}", lambda digits: chr(int(digits[1], 16)), pattern)
    return re.fullmatch(pattern, json.dumps(text, ensure_ascii=False)[1:-1])


def mask_pattern(validator, pattern, value, schema):
    if isinstance(value, str) and not written_as(pattern, value):
        yield jsonschema.ValidationError("pattern")


def mask_other_keys(validator, others, value, schema):
    """In XGrammar, a key needs to suit only one pattern."""
    for key, member in value.items() if isinstance(value, dict) else []:
        ways = [way for p, way in schema.get("patternProperties", {}).items() if written_as(p, key)]
        suits = any(validator.evolve(schema=way).is_valid(member) for way in [*ways, others])
        if key not in schema.get("properties", {}) and not suits:
            yield jsonschema.ValidationError("key")


def mask_names(validator, names, value, schema):
    """In XGrammar, propertyNames is for the keys that are not listed."""
    for key in value if isinstance(value, dict) else []:
        if key not in schema.get("properties", {}):
            yield from validator.descend(key, names)


# What XGrammar allows for the few keywords of for_grammar(), leaving aside the order of keys.
Mask = jsonschema.validators.extend(
    jsonschema.Draft202012Validator,
    {
        "pattern": mask_pattern,
        "patternProperties": lambda *_: None,
        "additionalProperties": mask_other_keys,
        "propertyNames": mask_names,
    },
)


@pytest.mark.parametrize("draft", DRAFTS)
def test_verdicts_equal_those_of_jsonschema(draft):
    jobs = random_jobs(draft, explicit=False)
    verdicts = collections.Counter()
    for (schema, values), answer in zip(jobs, run_chorus(jobs), strict=True):
        if "refused" in answer:
            assert answer["refused"] == "no value satisfies the schema", schema
            continue
        is_valid = reference(schema).is_valid
        for value, error in zip(values, answer["errors"], strict=True):
            assert (error is None) == is_valid(value), (schema, value, error)
            verdicts[error is None] += 1
    assert min(verdicts[True], verdicts[False]) > 500


@pytest.mark.parametrize("draft", [7, 2020])
@pytest.mark.parametrize("explicit", [False, True])
def test_the_mask_is_as_strict_as_it_says_and_no_stricter_than_it_must_be(draft, explicit):
    jobs = random_jobs(draft, explicit)
    fully_masked = 0
    for (schema, values), answer in zip(jobs, run_chorus(jobs), strict=True):
        is_valid = reference(schema).is_valid
        is_allowed = Mask(answer.get("for_grammar", False)).is_valid
        for value in values:
            if not is_allowed(value):
                # On purpose, the mask keeps an integer without bounds within 64 bits.
                is_wide = re.search(r"\d{19}|e\+(19|[2-9]\d|\d{3})", json.dumps(value))
                assert is_wide or not (explicit and is_valid(value)), (schema, value, answer)
            elif not answer["checked_afterwards"]:
                assert is_valid(value), (schema, value, answer)
                fully_masked += 1
    assert fully_masked > 100


def test_patterns_find_what_python_finds():
    rng = random.Random(0)

    def piece(depth):
        atoms = ["a", "b", "-", ".", r"\.", "[^a]", "[a-c^]", r"[\d\-]", r"\w", r"\S", '"', r"\\"]
        atom = f"({choice(depth - 1)})" if depth and rng.random() < 0.3 else rng.choice(atoms)
        return atom + rng.choice(["", "", "", "*", "+", "?", "{2}", "{1,2}", "{2,}", "+?"])

    def choice(depth, start="", end=""):
        return "|".join(
            rng.choice([start, start, ""])
            + "".join(piece(depth) for _ in range(rng.randint(1, 2)))
            + rng.choice([end, end, ""])
            for _ in range(rng.randint(1, 2))
        )

    texts = ["".join(rng.choices('aab1-.^ "\\\t', k=rng.randrange(5))) for _ in range(60)]
    jobs = [({"pattern": choice(1, "^", "$")}, texts) for _ in range(200)]
    for (schema, _), answer in zip(jobs, run_chorus(jobs), strict=True):
        found = [re.search(schema["pattern"], text) is not None for text in texts]
        assert [error is None for error in answer["errors"]] == found, schema
        assert list(map(Mask(answer["for_grammar"]).is_valid, texts)) == found, schema


def test_only_dates_that_exist_pass():
    def exists(text):
        try:
            return bool(datetime.date.fromisoformat(text))
        except ValueError:
            return False

    years = [0, 4, 100, 400, 1900, 2000, 2023, 2024, 2096]
    texts = [
        f"{y:04}-{m:02}-{d:02}" for y in years for m in range(14) for d in [0, 1, *range(28, 33)]
    ]
    [answer] = run_chorus([({"format": "date"}, texts)])
    assert [error is None for error in answer["errors"]] == list(map(exists, texts))
    assert list(map(Mask(answer["for_grammar"]).is_valid, texts)) == list(map(exists, texts))


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: Annotated[int, pydantic.Field(gt=0, le=9)] = 9


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    weight: Annotated[float, pydantic.Field(gt=0)] = 1


class Owner(pydantic.BaseModel):
    name: Annotated[str, pydantic.Field(pattern="^[A-Z].*$", max_length=8)]
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")] | None = None
    friends: list["Owner"] = []
    home: tuple[float, str] = (0, "")
    colours: set[Colour] = set()
    counts: dict[Colour, int] = {}
    notes: dict[str, bool | int] = {}
    born: datetime.datetime | None = None
    id: uuid.UUID | None = None


def test_a_pydantic_model_is_masked_in_full():
    good = [
        {"name": 'A "b"', "pet": {"kind": "dog", "weight": 0.5}, "friends": [{"name": "B"}]},
        {"home": [1.5, "x"], "colours": ["blue", "red"], "counts": {"red": 1}, "notes": {"a": 1}},
        {"born": "2024-02-29T10:00:00.5+01:00", "id": str(uuid.UUID(int=1)), "pet": None},
    ]
    bad = [
        {"name": "Abcdefghi"},
        {"pet": {"lives": 1}},
        {"pet": {"kind": "cat", "lives": 0}},
        {"friends": [{"name": "b"}]},
        {"home": [1.5]},
        {"counts": {"green": 1}},
        {"born": "2023-02-29T10:00:00Z"},
        {"id": "1"},
    ]
    [answer] = run_chorus([(Owner.model_json_schema(), [])])
    assert answer["checked_afterwards"] == answer["notices"] == []
    is_allowed = Mask(answer["for_grammar"]).is_valid
    for fields in good:
        Owner.model_validate({"name": "A"} | fields)
        assert is_allowed({"name": "A"} | fields), fields
    for fields in bad:
        with pytest.raises(pydantic.ValidationError):
            Owner.model_validate({"name": "A"} | fields)
        assert not is_allowed({"name": "A"} | fields), fields
