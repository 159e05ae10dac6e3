"""Whether a call keeps to the project that its agent was given."""

import os
from collections.abc import Iterable, Iterator

from foresign.facts.declared.paths import locate, paths_of
from foresign.facts.fact import BOOLEAN, Fact, FactContext

SCRATCH = ("/tmp/", "/var/tmp/", "/private/tmp/", "/private/var/tmp/")  # noqa: S108


def any_outside(subject: FactContext, paths: Iterable[str]) -> bool:
    def is_inside(path: str) -> bool:
        if not os.path.isabs(path):  # the server has not said where it works
            return not f"{path}/".startswith(("../", "~"))
        project = subject.once(_project_of)
        in_scratch = path.startswith(SCRATCH) and not any(
            f"{it}/".startswith(SCRATCH) and _is_beside(path, it) for it in project
        )
        return in_scratch or any(f"{path}/".startswith(f"{it}/") for it in project)

    return not all(map(is_inside, paths))


def _project_of(subject: FactContext) -> list[str]:
    def find() -> list[str]:
        folders = {*_folders(subject), *subject.machine.project}
        return sorted(folders - {"", "/", subject.where.home or os.path.expanduser("~")})

    return list(subject.machine.summary("project", find))


def _is_beside(path: str, project: str) -> bool:
    """A project that is kept in the scratch folder does not make scratch of its neighbours."""
    top = next(it for it in SCRATCH if f"{project}/".startswith(it))
    return f"{path}/".startswith(f"{top}{project.removeprefix(top).partition('/')[0]}/")


def _folders(subject: FactContext) -> Iterator[str]:
    """The server's or the host's own folders, and the repositories around them. The call has no say in it."""
    for root in subject.where.roots:
        resolved, written = locate(subject, root, ())
        for place in resolved + written:
            yield place
            if subject.where.local and (found := subject.machine.repository(place)):
                yield found.work_tree


FACTS = [
    Fact(
        "outside_project",
        "Whether some path lies outside the server's folders, the repositories around them, and `/tmp`",
        lambda _: BOOLEAN,
        lambda subject: any_outside(subject, subject.once(paths_of).places),
        is_steady=True,
    )
]
