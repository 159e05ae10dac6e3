"""Rules that are proved to have no effect. Whatever cannot be proved is not reported."""

import time
from collections.abc import Iterator

from foresign.model.decision import Effect
from foresign.model.pack_source import PackSource
from foresign.policy.cedar.parser import CedarRule
from foresign.policy.parsed import parse_pack
from foresign.workbench.catalogue import Catalogue
from foresign.workbench.check.findings import Finding
from foresign.workbench.proofs.logic import Term, all_of, any_of, not_, solve
from foresign.workbench.proofs.outcome import Outcome
from foresign.workbench.proofs.world import World, capabilities_for

SECONDS = 30
OVERRIDDEN = {
    Effect.ALLOW: ("every call that it permits is denied all the same", "narrow the forbid that overrides it"),
    Effect.REQUIRE_APPROVAL: (
        "nothing reaches it, as every call that it matches is denied",
        "permit those calls, as an approval grants nothing by itself",
    ),
}


def idle_rules(source: PackSource, tools: Catalogue) -> Iterator[Finding]:
    """Raises `TimeoutError`."""
    pack, deadline = parse_pack(source), time.monotonic() + SECONDS
    facts_file, rules = pack.facts, pack.cedar
    if any(layer.tables.added.keys() - {"commands"} for layer in pack.layers.values()):
        return  # a rule may have its effect only with a layer's entries
    # A permit may be in the other language.
    needs_a_run = (
        set() if source.company.ending_in(".rego") else {rule for rule in rules if rule.match.effect in OVERRIDDEN}
    )
    in_scope: set[CedarRule] = set()
    can_match: set[CedarRule] = set()
    has_effect: set[CedarRule] = set()
    for capability in (*capabilities_for(tools, rules, facts_file), None):
        # A rule that no tool comes under yet is judged on any tool that could be added.
        if not (open_rules := set(rules) - has_effect - (set() if capability else in_scope)):
            continue
        world = World(capability, facts_file)
        outcome = Outcome(world, rules, facts_file)
        applying = {rule: found.matches for rule, found in outcome.rules.items() if found.matches is not False}
        matches = {rule: when for rule, when in applying.items() if rule in open_rules}
        in_scope |= matches.keys()
        is_possible, may_run = world.is_possible(), not_(outcome.denied)
        effects = {rule: all_of(when, rule not in needs_a_run or may_run) for rule, when in matches.items()}
        has_effect |= _satisfiable(effects, is_possible, deadline)
        rest = {rule: matches[rule] for rule in matches.keys() & needs_a_run - has_effect - can_match}
        can_match |= _satisfiable(rest, is_possible, deadline)
    # A company may well deny what its base only holds, and cannot edit the base.
    of_the_base = {str(source.base.folder / name) for name in source.base.files} if source.base else set()
    for rule in (rule for rule in rules if rule not in has_effect and rule.rule.file not in of_the_base):
        never = "no call can match it", "its conditions contradict each other, the schema or the facts"
        message, advice = OVERRIDDEN[Effect(rule.match.effect)] if rule in can_match else never
        yield Finding(rule.rule.file, rule.rule.line, message, advice, rule.match.id, "warning")


def _satisfiable(formulas: dict[CedarRule, Term], is_possible: Term, deadline: float) -> set[CedarRule]:
    unproved = formulas
    while model := solve(all_of(is_possible, any_of(*unproved.values())), deadline):
        unproved = {rule: formula for rule, formula in unproved.items() if not model[formula]}
    return formulas.keys() - unproved.keys()
