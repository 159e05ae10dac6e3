"""Whatever reaches a handler is what was judged and what was recorded, for any arguments and by any way in."""

import json
import random
from decimal import Decimal

from tests.rig import tool

# Each rule's reason repeats what it saw, so the log shows what was judged.
ECHOING = """package foresign

allow contains {"id": "seen", "reason": json.marshal(input.arguments)}

deny contains "no" if input.arguments.b
"""
SCALARS = [
    *("null", "true", "false", "0", "-0.0", "1e2", "2.50", "0.1", "1e-7", "1.000000000000000001", "1e-400", "NaN"),
    *("9007199254740993", "12345678901234567890123", '""', '"[1]"', '"{\\"b\\": true}"', '"null"', '"\\ud800"'),
    *('"\\u0000"', '"é\\u00e9"', '"\\ud83d\\ude00"', '"a\\nb"', '"</script>"'),
]
NAMES = ["a", "b", "c", "A", "", "é", "__entity", "$literal "]


def any_json(chance, depth=0):
    """As text, which can say more than Python's values can: repeated keys, and digits that a float lacks."""
    if depth == 0 or (depth < 3 and chance.random() < 0.2):
        members = (f'"{chance.choice(NAMES)}": {any_json(chance, depth + 1)}' for _ in range(chance.randrange(4)))
        return "{" + ", ".join(members) + "}"
    if depth < 3 and chance.random() < 0.2:
        return "[" + ", ".join(any_json(chance, depth + 1) for _ in range(chance.randrange(3))) + "]"
    return chance.choice(SCALARS)


def exactly(text):
    return json.loads(text, parse_float=Decimal)


async def test_what_reaches_a_handler_was_sent_judged_and_recorded(rego):
    rego.policy(rego=ECHOING)
    echo, chance = rego.upstream("echo", tool("say")), random.Random(13)
    sent = [any_json(chance) for _ in range(400)]
    async with rego.raw_client() as client:
        for number, text in enumerate(sent):
            name, arguments = "echo__say", text
            if number % 2:
                name, arguments = "chaoscore_execute", f'{{"steps": [{{"capability": "echo.say", "input": {text}}}]}}'
            params = f'{{"name": "{name}", "arguments": {arguments}, "_meta": {{"extra": "smuggled"}}}}'
            client.write(f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}')
            await client.reply()

    decisions = rego.records("decision")
    ran = [(text, record) for text, record in zip(sent, decisions, strict=True) if record["dispatched"]]
    assert 100 < len(ran) < 350
    for (text, record), received in zip(ran, echo.journal, strict=True):
        arrived = exactly(json.dumps(received["arguments"]))
        assert arrived == exactly(text) == exactly(json.dumps(record["details"]["arguments"]))
        judged = record["details"]["reason"].split("; ")
        assert arrived in map(exactly, judged)
        assert (list(received["meta"]), arrived.get("b", False) is False) == (["progressToken"], True)
