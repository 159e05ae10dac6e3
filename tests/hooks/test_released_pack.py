"""The hook's resident follows releases, and takes no notice of the folder."""

import shutil

import pytest

from tests.policy.test_releases import Team


@pytest.mark.slow
def test_the_next_hook_after_a_publish_is_judged_by_the_release(project, hook, repository):
    project.allow_all()
    team = Team(project)
    file = team.release()
    assert hook.verdict("claude", "ls", repository) == "deny"
    shutil.rmtree(project.policies)
    team.publish(file)
    assert hook.verdict("claude", "ls", repository) == "allow"
