"""What can be said of a change to a pack's layers from its text alone, in either language."""

from collections.abc import Iterator

from foresign.facts.facts_file import FactsFile
from foresign.model.pack_source import FACTS_FILE
from foresign.model.text import JsonObject
from foresign.policy.parsed import ParsedPack
from foresign.support.files import parse_toml
from foresign.workbench.restrictions import only_gains_restrictions

CONFINED = "confined"


def confined_change(before: ParsedPack, after: ParsedPack) -> JsonObject | None:
    """The comparison, if nothing has changed but layers without `may_add`."""
    changed = _changed_layers(before, after)
    if not changed or _companys_part(before) != _companys_part(after):
        return None
    if any(pack.facts.layers[name].may_add for pack in (before, after) for name in changed if name in pack.layers):
        return None
    is_trust_alike = before.facts.tracks_trust == after.facts.tracks_trust  # if not, every layer may notice
    may_loosen = [name for name in before.layers if not (is_trust_alike and _keeps_its_rules(name, before, after))]
    return {"verdict": CONFINED, "causes": [], "examples": [], "layers": changed, "may_loosen": may_loosen}


def obstacles_in_layers(before: ParsedPack, after: ParsedPack) -> Iterator[str]:
    """The solver reads only the company's rules. Its proof carries over to layers that do and see as they did."""
    for name in _changed_layers(before, after):
        yield f"the layer {name} has changed, and either it has `may_add` or the company's part has changed too"
    for name, layer in after.layers.items():
        if layer.tables.added:
            yield f"the layer {name} adds to the company's lists for some calls, which the solver does not follow"
    if after.layers and _seen_by_layers(before.facts) != _seen_by_layers(after.facts):
        yield "[data], [tags] or what counts as untrusted has changed, and the layers' rules may read that"


def _seen_by_layers(facts: FactsFile) -> object:
    return repr(facts.data), facts.tags, facts.tracks_trust  # to Python, `true` equals 1


def _changed_layers(before: ParsedPack, after: ParsedPack) -> list[str]:
    def text_of(name: str, pack: ParsedPack) -> object:
        return name in pack.layers and (pack.facts.layers[name], pack.layers[name].source.files)

    return sorted(name for name in {*before.layers, *after.layers} if text_of(name, before) != text_of(name, after))


def _companys_part(pack: ParsedPack) -> object:
    files = dict(pack.source.company.files)
    tables = parse_toml(files.pop(FACTS_FILE, ""), pack.source.folder / FACTS_FILE)
    return files, repr({name: table for name, table in tables.items() if name != "layers"})


def _keeps_its_rules(name: str, before: ParsedPack, after: ParsedPack) -> bool:
    if before.facts.layers[name] != after.facts.layers.get(name):
        return False
    then, now = before.layers[name], after.layers[name]
    is_seen_alike = then.source.files.get(FACTS_FILE) == now.source.files.get(FACTS_FILE)
    return then.source.files == now.source.files or (is_seen_alike and only_gains_restrictions(then, now))
