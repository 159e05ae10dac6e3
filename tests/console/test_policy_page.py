"""The Policy page says who put each pack in force, what it changed, and where each rule comes from."""

import html
import random
import re

from foresign import __version__
from foresign.server.console.differences import MAX_COMPARED_LINES, differences
from foresign.setup.project import base_files, write_files
from tests.console.visitor import person, visiting
from tests.gate.test_approvals import request
from tests.policy.test_releases import Team
from tests.rig import tool
from tests.store.test_log import run_sql

HOSTILE = '// <img src=x onerror="alert(1)">\u202e\n'
FACTS = """
[without]
rules = ["no-masks-written"]
[layers.payments]
[layers.web]
groups = ["web", "ops"]
"""


def words_of(page):
    assert page.status_code == 200
    return " ".join(html.unescape(re.sub("<[^>]*>", "", re.sub("<(dd|dt)>", " ", page.text))).split())


async def load(project):
    async with project.running():
        pass


async def pages(project, *addresses):
    token = person(project, "rae", "auditors")
    async with project.over_http() as foresign, visiting(foresign.url, token) as rae:
        return [await rae.get(f"/console/{address}") for address in addresses]


async def test_a_release_shows_its_signers_and_a_refused_one_its_reason(project):
    await load(project)
    team = Team(project)
    await load(project)
    old = team.release()
    team.close()
    assert project.cli("policy", "publish", old).code != 0
    said = words_of(*await pages(project, "policy"))
    history = said[said.index("History") :]
    order = ["release refused", "older than", "Signed by ann, ci", "this stand-in", "nobody signed it"]
    assert sorted(order, key=history.index) == order
    assert f"Published by {project.records('policy')[-1]['operator']}" in said
    assert history.count("nobody signed it") == 1


async def test_a_change_is_shown_as_text_and_a_large_one_has_its_own_page(project):
    project.allow_all(cedar="\n// before\n")
    await load(project)
    project.allow_all(cedar=f"\n{HOSTILE}")
    (project.policies / "large & long.cedar").write_text("".join(f"// line {n}\n" for n in range(12_000)))
    await load(project)
    index = project.records("policy")[-1]["index"]
    page, whole, missing = await pages(project, "policy", f"policy/{index}?file=large+%26+long.cedar", "policy/999")
    assert ("<del>// before" in page.text, "<ins>// &lt;img" in page.text) == (True, True)
    assert ("<img" in page.text, "\u202e" in page.text) == (False, False)
    assert f'href="/console/policy/{index}?file=large+%26+long.cedar"' in page.text
    assert (words_of(whole).count("// line"), missing.status_code) == (12_000, 404)


async def test_files_that_are_gone_are_not_taken_for_an_empty_pack(project):
    await load(project)
    project.allow_all(cedar=HOSTILE)
    await load(project)
    first = project.records("policy")[0]["index"]
    run_sql(project, f"UPDATE record SET details = NULL WHERE position = {first}")
    token = person(project, "rae", "auditors")
    async with project.over_http() as foresign, visiting(foresign.url, token) as rae:
        page = await rae.get("/console/policy")
        assert (f"record {first} are missing" in words_of(page), "<ins>" in page.text) == (True, False)
        assert project.cli("audit", "erase", "--record", first).code == 0
        assert f"record {first} were erased" in words_of(await rae.get("/console/policy"))


async def test_the_history_reaches_the_first_pack(project, monkeypatch):
    monkeypatch.setattr("foresign.server.console.policy.HISTORY_ROWS", 2)
    for version in range(3):
        project.allow_all(cedar=f"// {version}\n")
        await load(project)
    first, second, third = (record["index"] for record in project.records("policy"))
    newer, older = await pages(project, "policy", f"policy/before/{second}")
    listed = [list(map(int, re.findall(r'policy/(\d+)">What pack', page.text))) for page in (newer, older)]
    assert listed == [[third, second], [first]]
    assert (f'/before/{second}"' in newer.text, "/before/" in older.text) == (True, False)


async def test_rules_are_grouped_and_a_layers_id_leads_to_its_calls(either):
    either.allow_all()
    write_files(either.policies, base_files("starter", either.language))
    either.upstream("bank", tool("pay"))
    (either.policies / "facts.toml").write_text(FACTS)
    rule = {
        "cedar": '@id("cap") forbid (principal, action, resource);',
        "rego": 'package foresign\ndeny contains "cap"',
    }
    for layer in ("payments", "web"):
        (either.policies / "layers" / layer).mkdir(parents=True)
        (either.policies / "layers" / layer / f"rules.{either.language}").write_text(rule[either.language])
    async with either.running() as foresign:
        assert (await request(foresign)).decision.rules == ("payments/cap",)
    page, *found = await pages(either, "policy", "activity?rule=payments/cap", "activity?rule=web/cap")
    order = [
        f"Base: starter {__version__}",
        "switched off no-masks-written",
        "mask-credentials",
        "The company's rules",
        "Layer: payments It applies to every caller.",
        "payments/cap",
        "Layer: web It applies to members of web or ops.",
        "web/cap",
    ]
    assert sorted(order, key=words_of(page).index) == order
    assert "rule=no-masks-written" not in page.text
    assert "1 call" in re.search(r'activity\?rule=payments%2Fcap">.*?</tr>', page.text, re.DOTALL)[0]
    assert ["bank.pay" in words_of(results) for results in found] == [True, False]
    for form in ("csv", "ocsf", "html"):
        assert (
            "payments/cap" in either.cli("audit", "export", "--format", form, "--rule", "payments/cap", "-o", "-").out
        )


def test_a_difference_accounts_for_every_line_of_both_texts():
    chance = random.Random(1)
    for size in [*range(40), MAX_COMPARED_LINES + 200]:
        old = [f"{chance.randrange(size)}\n" for _ in range(size)]
        new = [line if chance.random() < 0.9 else "edited\n" * chance.randrange(3) for line in old] + ["end"]
        (file,) = differences({"a": "".join(old)}, {"a": "".join(new)})
        assert file.is_coarse == (size > MAX_COMPARED_LINES)
        for lines, other in ((old, "added"), (new, "removed")):
            pattern = "".join(
                rf"(?:.*\n){{{text.split()[0]}}}" if kind == "skipped" else re.escape(text)
                for kind, text in file.pieces
                if kind != other
            )
            assert re.fullmatch(pattern, "".join(lines))
