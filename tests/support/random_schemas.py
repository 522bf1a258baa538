"""Random JSON Schemas, and values from so small a world that many of them are valid."""

DRAFTS = {
    4: "http://json-schema.org/draft-04/schema#",
    6: "http://json-schema.org/draft-06/schema#",
    7: "http://json-schema.org/draft-07/schema#",
    2019: "https://json-schema.org/draft/2019-09/schema",
    2020: "https://json-schema.org/draft/2020-12/schema",
}
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
KEYS = ["a", "b", "ab", "é"]
NUMBERS = [0, 1, 1.0, -1, 2, 3, 6, 0.5, 1.5, -2.25]
LARGE_NUMBERS = [2**53, 2**53 + 1, 2.0**53, 2**64, 2**64 + 1, 2.0**64, -(10**30), 1e30]
STRINGS = ["", "a", "b", "ab", "ba", "abc", "1", "a1", "é", "😀😀", 'a"', "a\nb", "\\"]
# ECMA-262 and Python agree on what these find in STRINGS.
PATTERNS = ["a", "^a", "b$", "^[ab]+$", r"\d", "^.{2}$", "^(a|ba)?$", "^a|c$", "^(?!a)", '[^a"]']


def random_value(rng, depth=2):
    kind = rng.randrange(7 if depth else 4)
    if kind == 0:
        return rng.choice([None, True, False])
    if kind == 1:
        return rng.choice(STRINGS)
    if kind in (2, 3):
        return rng.choice(NUMBERS if rng.random() < 0.9 else LARGE_NUMBERS)
    if kind == 4:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {key: random_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randrange(4))}


class SchemaMaker:
    """With `explicit`, a schema leaves unsaid nothing that the mask would take a guess at."""

    def __init__(self, rng, draft, explicit=False):
        self.rng, self.draft, self.explicit = rng, draft, explicit

    def document(self):
        shared = self.schema(1, may_refer=False)
        return {"$schema": DRAFTS[self.draft], "definitions": {"x": shared}} | self.keywords(
            2, True
        )

    def schema(self, depth, may_refer=True):
        if self.draft > 4 and self.rng.random() < 0.08:
            return self.rng.random() < 0.6
        return self.keywords(depth, may_refer)

    def keywords(self, depth, may_refer):
        rng = self.rng
        makers = self.plain_makers() + (self.nested_makers(depth - 1, may_refer) if depth else [])
        usable = [make for since, make in makers if since <= self.draft]
        schema = {}
        for make in rng.sample(usable, rng.randint(1, 3)):
            schema |= make()
        if self.explicit:
            schema.setdefault("type", TYPES)
            schema.setdefault("additionalProperties", {})
            schema.setdefault("items" if self.draft == 2020 else "additionalItems", {})
        return schema

    def plain_makers(self):
        rng = self.rng

        def bound():
            side = rng.choice(["Minimum", "Maximum"])
            number = rng.choice(NUMBERS if rng.random() < 0.8 else LARGE_NUMBERS)
            if self.draft == 4:
                return {side.lower(): number, "exclusive" + side: rng.random() < 0.5}
            return {rng.choice([side.lower(), "exclusive" + side]): number}

        def count(noun):
            return lambda: {rng.choice(["min", "max"]) + noun: rng.randrange(4)}

        return [
            (4, lambda: {"type": rng.choice(TYPES)}),
            (4, lambda: {"type": rng.sample(TYPES, 3)}),
            (4, lambda: {"enum": [random_value(rng, 1) for _ in range(5)]}),
            (6, lambda: {"const": random_value(rng, 1)}),
            (4, bound),
            (4, lambda: {"multipleOf": rng.choice([2, 3, 0.5])}),
            (4, lambda: {"pattern": rng.choice(PATTERNS)}),
            (4, count("Length")),
            (4, count("Items")),
            (4, count("Properties")),
            (4, lambda: {"uniqueItems": True}),
            (4, lambda: {"required": rng.sample(KEYS, rng.randint(1, 2))}),
            (4, lambda: {self.named("dependentRequired"): {rng.choice(KEYS): [rng.choice(KEYS)]}}),
        ]

    def nested_makers(self, depth, may_refer):
        rng = self.rng

        def same():
            return self.schema(depth, may_refer)

        def part():
            return {"$ref": "#"} if may_refer and rng.random() < 0.1 else same()

        def pair():
            first, rest = (
                ("prefixItems", "items") if self.draft == 2020 else ("items", "additionalItems")
            )
            return {first: [part(), part()]} | ({rest: part()} if rng.random() < 0.5 else {})

        makers = [
            (4, lambda: {"properties": {key: part() for key in rng.sample(KEYS, 2)}}),
            (4, lambda: {"properties": {rng.choice(KEYS): part()}, "additionalProperties": False}),
            (4, lambda: {"patternProperties": {rng.choice(PATTERNS): part()}}),
            (4, lambda: {"additionalProperties": part()}),
            (6, lambda: {"propertyNames": same()}),
            (4, lambda: {"items": self.keywords(depth, may_refer)}),
            (4, pair),
            (6, lambda: {"contains": part()}),
            (2019, lambda: {"contains": part(), "minContains": rng.randrange(3), "maxContains": 2}),
            (4, lambda: {"allOf": [same(), same()]}),
            (4, lambda: {"anyOf": [same(), same()]}),
            (4, lambda: {"oneOf": [same(), same()]}),
            (4, lambda: {"not": same()}),
            (7, lambda: {"if": same(), "then": same(), "else": same()}),
            (4, lambda: {self.named("dependentSchemas"): {rng.choice(KEYS): same()}}),
            # For 2019-09, jsonschema departs from the specification on what counts as evaluated.
            (2020, lambda: {"unevaluatedProperties": part(), "anyOf": [same(), same()]}),
            (2020, lambda: {"unevaluatedItems": part(), "anyOf": [same(), same()]}),
        ]
        return makers + [(4, lambda: {"$ref": "#/definitions/x"})] * may_refer

    def named(self, keyword):
        return keyword if self.draft >= 2019 else "dependencies"
