"""Schemas, tools and tiny models for the tests of constrained output."""

import datetime
import decimal
import enum
import json
import uuid
from typing import Annotated, Literal

import pydantic
from pydantic import BaseModel, Field
from support.chat_templates import template_named
from support.models import copy_model

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 6},
        "age_in_whole_years": {"type": "integer", "minimum": 0, "maximum": 120},
        "tags": {"type": "array", "items": {"enum": ["old", "new"]}, "maxItems": 2},
    },
    "required": ["name", "age_in_whole_years", "tags"],
}


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": name, "description": f"Gives the {name}.", "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    tool("tide", port={"type": "string", "enum": ["Brest", "Cádiz"]}),
    tool("sum", a={"type": "integer", "minimum": 0, "maximum": 99}, exact={"type": "boolean"}),
]


def with_template(source, template, tokens=(), special=False, name="model", plain=()):
    """A tiny model with another chat template. `tokens` and `plain` replace its last ones."""
    tokens = [*tokens, *plain]
    model = copy_model(source, name)
    (model / "chat_template.jinja").write_text(template_named(template))
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    bpe = tokenizer["model"]
    first = len(bpe["vocab"]) - len(tokens)
    bpe["vocab"] = {piece: id for piece, id in bpe["vocab"].items() if id < first}
    bpe["merges"] = [pair for pair in bpe["merges"] if "".join(pair) in bpe["vocab"]]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer["added_tokens"] += [
        {"id": id, "content": token, "special": special and token not in plain} | flags
        for id, token in enumerate(tokens, first)
    ]
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    return model


class Colour(enum.StrEnum):
    RED = "red"
    GREEN = "green"


class Address(BaseModel):
    city: str
    postcode: Annotated[str, Field(pattern=r"^[0-9]{5}$")]


class Customer(BaseModel):
    name: str
    address: Address
    nickname: str | None = None


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, Field(ge=1, le=9)]


class Dog(BaseModel):
    kind: Literal["dog"]
    good: bool


class Owner(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]


class Tree(BaseModel):
    label: Annotated[str, Field(max_length=12)]
    children: Annotated[list["Tree"], Field(max_length=2)] = []


def record(**fields):
    return pydantic.create_model("Record", **fields)


# Thirty, with those of VARIED_SCHEMAS.
PYDANTIC_TYPES = [
    Address,
    Customer,
    Owner,
    Tree,
    Colour,
    list[Cat],
    dict[str, int],
    tuple[str, int, bool],
    int | None,
    record(colour=Colour, shades=list[Colour]),
    record(day=datetime.date, at=datetime.time),
    record(when=datetime.datetime),
    record(id=uuid.UUID),
    record(price=Annotated[decimal.Decimal, Field(max_digits=5, decimal_places=2)]),
    record(share=Annotated[float, Field(gt=0, lt=1)]),
    record(code=Annotated[str, Field(min_length=3, max_length=5)]),
    record(value=int | str | list[float]),
    record(step=Annotated[int, Field(ge=0, le=50, multiple_of=5)]),
    record(größe=Literal["klein", "groß", 'a "quoted" one'], note=(str, "none")),
    record(rows=Annotated[list[list[int]], Field(min_length=1, max_length=3)]),
]
VARIED_SCHEMAS = [pydantic.TypeAdapter(type).json_schema() for type in PYDANTIC_TYPES] + [
    PERSON,
    {"type": "object"},
    {"type": "boolean"},
    {"type": "string", "pattern": "^[A-Z]{2}-\\d{3}$"},
    {"type": "integer", "minimum": -5, "exclusiveMaximum": 1000},
    {"enum": [1, "one", None, [1], {"one": 1}]},
    {"type": ["string", "null"], "format": "ipv4"},
    {"type": "array", "prefixItems": [{"const": "x"}], "items": {"type": "number"}, "minItems": 2},
    {
        "allOf": [
            {"properties": {"a": {"type": "string"}}, "required": ["a"]},
            {"type": "object", "properties": {"b": {"type": "integer"}}, "required": ["b"]},
        ]
    },
    {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "definitions": {"score": {"type": "number", "minimum": 0, "maximum": 10}},
        "type": "object",
        "properties": {"why": {"type": "string"}, "score": {"$ref": "#/definitions/score"}},
        "required": ["why", "score"],
        "additionalProperties": False,
    },
]
