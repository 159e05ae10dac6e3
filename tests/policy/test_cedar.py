import json
from decimal import Decimal
from pathlib import Path

import cedarpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foresign.errors import FileError
from foresign.policy.cedar.parser import MAX_NESTING, MAX_OPERATORS, parse_rules
from foresign.policy.cedar.values import OPAQUE, Shape, encode

KEYS = st.sampled_from(["__entity", "__extn", "__expr", "type", "id", "fn", "arg"]) | st.text(max_size=4)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
JSON = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4))


def holds(condition, arguments, schema=None):
    request = {"principal": 'A::"a"', "action": 'Action::"a"', "resource": 'S::"s"'}
    context = json.dumps({"input": encode(arguments, Shape(schema or {}))})
    rule = f"permit (principal, action, resource) when {{ {condition} }};"
    answer = cedarpy.is_authorized({**request, "context": context}, rule, [])
    return "error" if answer.diagnostics.errors else answer.allowed


@given(st.dictionaries(KEYS, JSON))
def test_no_argument_hides_its_neighbour_or_breaks_the_request(arguments):
    assert holds("context.input has force && context.input.force", {**arguments, "force": True}) is True


@given(st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.decimals(-9, 9, places=4).map(float))
def test_a_number_compares_exactly_or_errors(number):
    verdict = holds(
        'context.input.n.greaterThan(decimal("1.5"))', {"n": number}, {"properties": {"n": {"type": "number"}}}
    )
    exact = Decimal(repr(number))
    fits = abs(exact) < Decimal(2**63) / 10_000 and exact.normalize().as_tuple().exponent >= -4
    assert verdict == (exact > Decimal("1.5") if fits else "error")


def test_an_argument_cannot_pose_as_an_entity_or_an_extension():
    posing = {"who": {"__entity": {"type": "A", "id": "a"}}, "n": {"__extn": {"fn": "decimal", "arg": "1.0"}}}
    assert holds("context.input.who == principal", posing) is False
    assert holds('context.input.n.lessThan(decimal("2.0"))', posing) == "error"


@pytest.mark.parametrize(
    ("schema", "value", "encoded"),
    [
        ({"type": "integer"}, 5.0, 5),
        ({}, 5.0, 5),
        ({}, 2**63, OPAQUE),
        ({}, 0.1 + 0.2, OPAQUE),
        ({"type": "number"}, 5, "5.0000"),
        ({"anyOf": [{"type": "number"}, {"type": "null"}]}, -5, "-5.0000"),
        ({"$ref": "#/$defs/money"}, 5, "5.0000"),
    ],
)
def test_the_schema_picks_the_number_type(schema, value, encoded):
    root = {"properties": {"list": {"items": schema}}, "$defs": {"money": {"type": ["number", "null"]}}}
    expected = {"__extn": {"fn": "decimal", "arg": encoded}} if isinstance(encoded, str) else encoded
    assert encode({"list": [value, None], "absent": None}, Shape(root)) == {"list": [expected]}


def rule_with(condition):
    return f"permit (principal, action, resource)\nwhen {{\n{condition}\n}};"


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        (rule_with("1 +* 2"), 5, "unexpected token"),
        (rule_with("context.x.containz(1)"), 5, "not a valid method"),
        ("permit (principal, action, resource)", 3, "missing"),
        ("permit (principal == ?principal, action, resource);", 3, "template"),
        ('@require_approval("x") permit (principal, action, resource);', 3, "put it on a forbid"),
        ('@require_approval @quorum("two") forbid (principal, action, resource);', 3, "whole number"),
        ('@require_approval @quorom("2") forbid (principal, action, resource);', 3, "did you mean 'quorum'"),
        (rule_with("(" * 2000 + "true" + ")" * 2000), 3, "at most"),
        (rule_with("(" * MAX_NESTING + "true" + ")" * MAX_NESTING), 3, "at most"),
        (rule_with("true" + " || true" * (MAX_OPERATORS + 1)), 3, "at most"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_is_named_with_its_line(text, line, problem):
    with pytest.raises(FileError, match=problem) as raised:
        parse_rules(f'// a; "comment\n@id("a;b") permit (principal, action, resource);\n{text}', Path(), "p.cedar")
    assert (raised.value.file, raised.value.line) == ("p.cedar", line)


@pytest.mark.parametrize(
    "condition",
    [
        "false" + " || false" * (MAX_OPERATORS - 1) + " || true",
        "(" * (MAX_NESTING - 1) + "true" + ")" * (MAX_NESTING - 1),
    ],
    ids=["long", "deep"],
)
async def test_a_rule_at_the_limit_works(project, condition):
    project.policy(cedar=rule_with(condition))
    async with project.running() as foresign:
        assert (await foresign.decision("workspace.list_files")).rules == ("rules.cedar:1",)
