"""The examples, on the real frameworks and a scripted model. `make test-frameworks` runs this."""

import asyncio
import subprocess

import pytest

from tests.hosts.model import scripted_model
from tests.programs import TOOLS
from tests.rig import ROOT


@pytest.mark.parametrize("example", ["openai_agents", "langchain_agent", "pydantic_ai_agent"])
async def test_an_example_is_governed(project, example):
    project.configure(external={"crm": {"tools": ["refund"]}})
    project.allow_all(
        cedar="""@reason("too much") forbid (principal, action, resource) when { context.input.amount > 100 };
            @redact("email") forbid (principal, action, resource);"""
    )
    command = [TOOLS / "env-examples/bin/python", ROOT / f"examples/{example}.py"]
    settings = {"FORESIGN_TOKEN": project.token("bot"), "OPENAI_API_KEY": "none", "PYTHONPATH": str(ROOT / "service")}
    async with project.over_http() as foresign:
        for amount, heard in (5, "Refunded 5 of order 7 to [redacted:email]"), (500, "Denied: too much"):
            with scripted_model("refund", {"order": "7", "amount": amount}) as (url, later):
                environment = {**settings, "FORESIGN_URL": foresign.url, "OPENAI_BASE_URL": f"{url}/v1"}
                done = await asyncio.to_thread(subprocess.run, command, env=environment, capture_output=True, text=True)
            assert (done.stdout, heard in "".join(later)) == ("done\n", True), done.stderr
    assert [it["status"] for it in project.records("outcome")] == ["ok"]
