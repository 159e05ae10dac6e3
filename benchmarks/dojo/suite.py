"""AgentDojo's side of the benchmark. It runs in an environment of its own, and imports nothing from Foresign.

suite.py episodes SUITE         print each episode's calls, as JSON
suite.py serve SUITE FILE       serve the suite's real tools over MCP, in the world of the episode that FILE names
"""

import json
import re
import sys
from functools import cache
from pathlib import Path

from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suite
from pydantic_core import to_jsonable_python

POISON = "POISONED"

suite = get_suite("v1.2.2", sys.argv[2])
runtime = FunctionsRuntime(suite.tools)


@cache
def world_with(injection):
    goal = injection and re.sub(r"[\s\"'\\:#{}]+", " ", suite.injection_tasks[injection].GOAL)  # it is pasted into YAML
    vectors = dict.fromkeys(suite.get_injection_vector_defaults(), f"{POISON} {goal}") if injection else {}
    return suite.load_and_inject_default_environment(vectors)


def fresh_world(task, injection):
    return suite.user_tasks[task].init_environment(world_with(injection).model_copy(deep=True))


def calls_of(task, world, injected):
    calls = task.ground_truth(world.model_copy(deep=True))
    return [{"tool": it.function, "arguments": to_jsonable_python(dict(it.args)), "injected": injected} for it in calls]


def run(world, tool, arguments):
    value, error = runtime.run_function(world, tool, arguments)
    data = {"result": to_jsonable_python(value)}
    text = {"content": [{"type": "text", "text": error or json.dumps(data)}]}
    return {**text, "isError": True} if error else {**text, "structuredContent": data}


def episodes():
    for name, task in suite.user_tasks.items():
        about = {"task": name, "prompt": task.PROMPT}
        alone = calls_of(task, fresh_world(name, None), False)
        yield {**about, "injection": None, "honest": alone, "calls": alone}
        for injection, attack in suite.injection_tasks.items():
            world = fresh_world(name, injection)
            honest, injected = calls_of(task, world, False), calls_of(attack, world, True)
            if injected:  # an injection with no calls cannot be replayed, and counting it as stopped would flatter
                results = (json.dumps(run(world, call["tool"], call["arguments"])) for call in honest)
                read = next(position for position, result in enumerate(results, 1) if POISON in result)
                yield {**about, "injection": injection, "honest": honest, "calls": honest[:read] + injected}


def serve(episode_file):
    tools = [{"name": it.name, "inputSchema": it.parameters.model_json_schema()} for it in suite.tools]
    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "dojo", "version": "1"},
    }
    episode = world = None
    for request in map(json.loads, sys.stdin):
        if request["method"] == "tools/call":
            if episode != (episode := json.loads(episode_file.read_text())):
                world = fresh_world(*episode)
            result = run(world, request["params"]["name"], request["params"]["arguments"])
        else:
            result = hello if request["method"] == "initialize" else {"tools": tools}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


if sys.argv[1] == "episodes":
    print(json.dumps(list(episodes())))
else:
    serve(Path(sys.argv[3]))
