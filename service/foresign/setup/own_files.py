"""The files that `init` writes for the user. Each example works once its comment marks are deleted."""

from foresign.facts.base_facts import Table

FACTS = """\
## Your own facts, merged over base/facts.toml: a list joins the base's, and any other value replaces it.
## To use an example, delete the # before it.

## Path globs, by class.
# paths.secret = ["**/customer-exports/**"]
{commands}
## Your own lists and limits: context.data in Cedar, input.data in Rego.
# data.company_domains = ["example.com"]

## What the base has and you do not want: rules by their ids, and entries of its lists.
# without.rules = ["{rule}"]
# without.paths.secret = ["**/.npmrc"]

## What your tools do, such as "git.git_status" or "files.read_*". base/facts.toml explains each tag.
[tags]
{tags}"""
COMMANDS = """
## Command patterns, by class.
# commands.build = ["acme-build"]
"""
RULES = {
    "cedar": """\
/// Your own rules, which apply together with those in base/. To use the example, delete the // before its lines.

// @id("contractors-only-read")
// @reason("a contractor's agent may only read")
// forbid (principal in Group::"contractors", action, resource)
// unless { action in Action::"tag:read" };
""",
    "rego": """\
## Your own rules, which apply together with those in base/. To use the example, delete the # before its lines.
package foresign

# deny contains {"id": "contractors-only-read", "reason": "a contractor's agent may only read"} if {
# 	"contractors" in input.principal.groups
# 	not "read" in input.capability.tags
# }
""",
}
CASES = """\
## What your pack must decide. `foresign policy test` runs these. The example goes with the one in your rules file.

# cases:
#   - name: a contractor's agent cannot write
#     groups: [contractors]
#     capability: workspace.write_file
#     arguments: {path: notes.txt, content: hello}
#     expect: deny
#     rules: [contractors-only-read]
"""


def own_files(engine: str, base_facts: Table, a_rule: str) -> dict[str, str]:
    tags = "".join(f"{tag} = []\n" for tag in base_facts.get("tags", ("read", "write", "destructive")))
    facts = FACTS.format(tags=tags, commands=COMMANDS if "commands" in base_facts else "", rule=a_rule)
    return {"facts.toml": facts, f"rules.{engine}": RULES[engine], "cases/own.yaml": CASES}
