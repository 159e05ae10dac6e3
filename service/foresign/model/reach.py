"""What a call touches, in the terms that bound a grant."""

from dataclasses import asdict, dataclass, field

from foresign.model.text import digest_of


@dataclass(frozen=True)
class Reach:
    policy: str
    definition: str
    folders: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    branches: list[str] = field(default_factory=list)
    operations: list[str] = field(default_factory=list)
    destinations: list[str] = field(default_factory=list)
    free: list[str] = field(default_factory=list)
    """The arguments that none of those bounds."""

    @property
    def digest(self) -> str:
        return digest_of(asdict(self))

    def covers(self, other: "Reach") -> bool:
        kinds = "classes", "branches", "operations", "destinations", "free"
        return (
            (self.policy, self.definition, bool(self.folders)) == (other.policy, other.definition, bool(other.folders))
            and all(any(lies_in(folder, own) for own in self.folders) for folder in other.folders)
            and all(set(getattr(other, kind)) <= set(getattr(self, kind)) for kind in kinds)
        )

    @property
    def terms(self) -> dict[str, str]:
        """As an approver is shown it."""
        terms = {
            "Naming paths only inside": self.folders,
            "Any command of the classes": self.classes,
            "Pushing only to": self.branches,
            "Any SQL, on any table, that does": self.operations,
            "Sending only to": self.destinations,
            "With any value of": self.free,
        }
        return {label: ", ".join(values) for label, values in terms.items() if values}


def lies_in(path: str, folder: str) -> bool:
    """`.` is the folder of a server that has not said where it works."""
    return not f"{path}/".startswith(("/", "../", "~")) if folder == "." else f"{path}/".startswith(f"{folder}/")
