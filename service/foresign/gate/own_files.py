"""Foresign's own files, which no rule can open to an agent."""

import os
from functools import lru_cache
from itertools import chain, islice

from foresign.config import Config
from foresign.model.decision import Cause, Decision
from foresign.model.places import Places
from foresign.policy.document import Situation
from foresign.policy.pack import Pack
from foresign.policy.paths import MAX_PATHS, absolute_paths_in, find_paths

ADVICE = "keep Foresign's folder outside what upstreams serve, and give each upstream its path_root"


class OwnFiles:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.places_under = lru_cache(maxsize=2)(self._find_places)

    def refusal(self, situation: Situation, pack: Pack) -> Decision | None:
        capability, readings = situation.capability, situation.paths.readings
        if pack.profile_of(capability).path_arguments is not None:  # a declaration cannot narrow what is protected
            readings += find_paths(capability, situation.arguments, None).readings
        if not capability.paths.local:
            return None
        places = self.places_under(pack)
        if any(map(places.holds, chain(readings, islice(absolute_paths_in(situation.arguments), MAX_PATHS)))):
            return Decision.refusal(
                Cause.PROTECTED_PATH, f"a path lies in Foresign's own configuration, policy or state; {ADVICE}"
            )
        if "read" not in pack.tags_of(capability) and any(map(places.lies_below, readings)):
            return Decision.refusal(Cause.PROTECTED_PATH, f"a path is a folder above Foresign's own files; {ADVICE}")
        return None

    def _find_places(self, pack: Pack) -> Places:
        paths = [*self._config.own_paths, *pack.source.real_paths]
        return Places([*map(os.path.abspath, paths), *map(os.path.realpath, paths)])
