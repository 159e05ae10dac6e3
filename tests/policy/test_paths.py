import posixpath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foresign.facts.declared.paths import looks_like_path, paths_of
from foresign.facts.files.globs import PathClasses
from foresign.model.capability import Capability, PathContext
from tests.rig import fact_context_of

SERVER = Capability("s", "t", paths=PathContext(("/srv",), local=True))
PARTS = st.lists(st.sampled_from(["a", "b c", ".", "..", "", "é", "\n"]), max_size=8)


@pytest.mark.parametrize(
    ("glob", "path", "matches"),
    [
        ("**/.env", "/.env", True),
        ("**/.env", "/a\n/.env", True),
        ("**/.env", "/a/x.env", False),
        ("*.pem", "/a/b.pem", True),
        ("/a/*", "/a/b/c", False),
        ("/a/**", "/a", True),
        ("/a/**", "/ab", False),
        ("/a/", "/a/b/c", True),
        ("/a/**/z", "/a/z", True),
        ("**/*.{pem,key}", "/a.key", True),
        ("/log[0-9]", "/log7", True),
        ("/log[!0-9]", "/log7", False),
    ],
)
def test_globs(glob, path, matches):
    assert bool(PathClasses({"it": [glob]}).matched_by_all([path])) is matches


def test_only_paths_any_ignores_letter_case_and_no_paths_match_nothing():
    classes = PathClasses({"docs": ["/docs/**"]})
    assert classes.matched_by_any(["/DOCS/a"]) == ["docs"]
    assert classes.matched_by_all(["/DOCS/a"]) == classes.matched_by_all([]) == []


def test_which_names_are_paths():
    paths = ["path", "filePath", "repo_path", "output-dir", "files", "fileName", "FILENAME", "destination", "cwd"]
    assert [name for name in [*paths, "profile", "xpath", "content", "redirect"] if looks_like_path(name)] == paths


def test_relative_paths_follow_a_required_repository_argument():
    git = Capability("git", "add", {"inputSchema": {"required": ["repo_path"]}}, paths=SERVER.paths)
    assert paths_of(fact_context_of(git, {"repo_path": "r", "files": [".", "a"]})).places == ("/srv/r", "/srv/r/a")


@given(PARTS)
def test_no_route_to_a_secret_hides_it_and_none_out_of_a_folder_stays_in_it(parts):
    classes = PathClasses({"secret": ["**/.env"], "inside": ["/srv/**"]})
    path = "/".join([*parts, ".env"])
    found = paths_of(fact_context_of(SERVER, {"path": path}))
    assert "secret" in classes.matched_by_any(found.candidates)
    assert ("inside" in classes.matched_by_all(found.places)) == posixpath.normpath(
        posixpath.join("/srv", path)
    ).startswith("/srv/")
