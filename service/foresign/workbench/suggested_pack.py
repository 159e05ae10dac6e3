"""The files of the pack that `foresign policy suggest` drafts."""

from pathlib import Path

from foresign.config import Config
from foresign.errors import FileError
from foresign.model.pack_source import PackSource
from foresign.policy.source import is_pack_file
from foresign.support.files import replacing
from foresign.workbench import suggest
from foresign.workbench.cases import as_yaml
from foresign.workbench.offline_judge import offline_judge
from foresign.workbench.restrictions import restrictions_of
from foresign.workbench.suggest import Habit

KEPT = "kept"
DRAFTED = ("facts.toml", "cedar/suggested.cedar", "rego/suggested.rego", "cases/suggested.yaml")


async def draft_pack(habits: list[Habit], in_force: PackSource, engine: str, config: Config) -> dict[str, str]:
    async with offline_judge(in_force, config) as judge:
        cases = [case async for case in suggest.cases_for(habits, judge)]
    write_rules = suggest.as_cedar if engine == "cedar" else suggest.as_rego
    kept = restrictions_of(in_force)
    return {
        **{f"{KEPT}/{name}": text for name, text in kept.items()},
        "facts.toml": suggest.facts_for(habits, in_force),
        f"{engine}/suggested.{engine}": write_rules(habits),
        "cases/suggested.yaml": as_yaml(cases),
    }


def write_draft(folder: Path, draft: dict[str, str]) -> None:
    earlier = {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}
    if not all(name in DRAFTED or (name.startswith(f"{KEPT}/") and is_pack_file(name)) for name in earlier):
        raise FileError(folder, "holds files that are not an earlier draft", advice="choose another folder")
    for name, text in draft.items():  # the rules that restrict come first, in case this is cut short
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name) as file:
            file.write(text)
    for name in earlier - draft.keys():
        (folder / name).unlink()
