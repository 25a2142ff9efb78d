"""Profiles, with shell lines in the agent's place. tests/agents/ runs the real programs."""

import json

import pytest
from inspecting import policy

KEY = "sk-dummy-0123456789-0123456789-REALKEY-0123456789"
PLACEHOLDER = "postern-placeholder-not-a-secret"
CLAUDE = "--profile", "claude-code"
KEYS = [
    ("claude-code", "ANTHROPIC_API_KEY", "api.anthropic.com", "platform.claude.com"),
    ("claude-code", "CLAUDE_CODE_OAUTH_TOKEN", "api.anthropic.com", "platform.claude.com"),
    ("codex", "CODEX_API_KEY", "api.openai.com", "chatgpt.com"),
    ("codex", "OPENAI_API_KEY", "api.openai.com", "auth.openai.com"),
    ("gemini", "GEMINI_API_KEY", "generativelanguage.googleapis.com", "oauth2.googleapis.com"),
]


def test_profiles_are_listed_and_a_wrong_name_is_explained(box):
    lines = box.postern("profiles", check=True).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["claude-code", "codex", "gemini"]
    for line in "profiles claude", "run --profile claude":
        assert "did you mean claude-code?" in box.postern(*line.split()).stderr


@pytest.mark.parametrize(("profile", "variable", "api", "login"), KEYS)
def test_a_key_is_brokered_if_it_is_set_and_then_there_is_no_log_in(
    box, profile, variable, api, login
):
    def check(*arguments, **options):
        return json.loads(box.postern("check", "--json", *arguments, **options).stdout)

    for value in KEY, "":
        env = {variable: value}
        entries = json.loads(box.postern("surface", "--json", "--profile", profile, env=env).stdout)
        brokered = {each["host"] for entry in entries["entries"] for each in entry["credentials"]}
        assert brokered == ({api} if value else set())
        url = f"https://{login}/backend-api/codex/responses"
        post = check("--profile", profile, "--method", "POST", url, env=env)
        assert post["verdict"] == ("deny" if value else "allow")
        copy = box.postern("profiles", profile, env=env, check=True).stdout
        assert KEY not in copy and "#if" not in copy
        (box.dir / "copy.yaml").write_text(copy)
        assert check("--policy", "copy.yaml")["policy"] == post["policy"]


def test_the_profiles_command_runs_unless_another_is_given(project):
    project.host("mkdir ~/bin; printf '#!/bin/sh\\necho agent $#' >~/bin/claude; chmod +x ~/bin/*")
    (project.home / "own.yaml").write_text("command: [echo, own, '']")
    start = "PATH=~/bin:$PATH postern run --profile claude-code"
    assert project.host(start) == "agent 0\n"
    assert project.host(f"{start} -- claude -p hi") == "agent 2\n"
    assert project.host(f"{start} --policy ~/own.yaml") == "own \n"
    assert project.outside("postern run --allow example.com").returncode == 125


def test_flags_and_a_policy_add_to_it(project):
    (project.home / "more.yaml").write_text(policy("mirror.example.com"))
    attempts = [f"curl -f https://{host}/" for host in ["example.com", "mirror.example.com"]]
    flags = "--allow", "example.com", "--policy", project.home / "more.yaml"
    assert project.works([*attempts, "curl https://evil.example.net/"], *CLAUDE, *flags) == attempts


def test_any_other_file_replaces_its_rule_for_a_host(box):
    (box.dir / "team.yaml").write_text(policy({"host": "api.openai.com", "methods": ["GET"]}))
    request = "--method", "POST", "https://api.openai.com/v1/responses"
    assert box.postern("check", "--profile", "codex", *request).returncode == 0
    for option in "--policy", "--include":
        flags = "--profile", "codex", option, "team.yaml", "--include", "github"
        assert box.postern("check", *flags, *request).returncode == 1


def test_the_key_is_in_no_variable_and_no_start_up_file(project):
    project.host(
        f"""
        echo 'export ANTHROPIC_API_KEY={KEY}' | tee ~/.bashrc ~/.zshrc >.env
        echo '{{"approved": ["{KEY[-20:]}"]}}' >~/.claude.json
        mkdir ~/.claude; echo '{{"env": {{"KEY": "{KEY}"}}}}' >~/.claude/settings.json
        echo token >~/.claude/.credentials.json
        """
    )
    env = {"ANTHROPIC_API_KEY": KEY, "COPY": f"x{KEY}"}
    search = "grep -rls 'REAL[K]EY' ~ /proc/[0-9]*/environ ||:"
    assert project.host(search, env=env).count("\n") >= 5
    assert project.run(search, *CLAUDE, env=env).stdout == ""
    seen = project.run("cat ~/.bashrc ~/.claude/.claude.json; ls -A ~/.claude", *CLAUDE, env=env)
    assert f"={PLACEHOLDER}\n" in seen.stdout and f'"{PLACEHOLDER[-20:]}"' in seen.stdout
    assert ".credentials.json" not in seen.stdout
    assert KEY in (project.home / ".bashrc").read_text()


@pytest.mark.parametrize("profile", [[], CLAUDE])
def test_a_credential_from_a_file_gets_its_placeholder(project, profile):
    credential = {"host": "api.anthropic.com", "header": "x-api-key", "file": "secrets/key"}
    text = json.dumps({"include": ["anthropic"], "credentials": [credential]})
    project.host(f"cd; mkdir secrets; echo {KEY} >secrets/key; cat >policy.yaml", input=text)
    done = project.run(
        "echo $ANTHROPIC_API_KEY", *profile, "--policy", project.home / "policy.yaml"
    )
    assert (done.stdout, done.stderr) == (f"{PLACEHOLDER}\n", "")


@pytest.mark.parametrize("flags", [[], ["--write", "~"]], ids=["default", "writable-home"])
def test_history_lasts_and_nothing_reaches_a_later_start_outside(project, flags):
    planted = ["~/.claude/settings.json", "~/.claude/.claude.json", ".claude/settings.local.json"]
    attempts = [f"echo hook >{path}" for path in planted]
    others = ["echo hook >.mcp.json", "rm .mcp.json", "mv .claude aside", "rmdir ~/.claude"]
    assert project.works(attempts + others, *CLAUDE, *flags) == attempts
    assert project.host("find ~/.claude .claude -type f; git status --porcelain") == ""
    assert project.run(f"cat {' '.join(planted)}", *CLAUDE).stdout == "hook\n" * 3
    project.host("mkdir ~/other")
    assert project.run("ls -A ~/.claude", *CLAUDE, cwd=project.home / "other").stdout == ""


def test_git_sees_the_same_settings_of_the_project_inside_and_outside(project):
    said = project.run(
        "cd .claude; echo own | tee settings.json settings.local.json", *CLAUDE
    ).stderr
    assert "are not in the project" in said and said.endswith(" .claude/settings.json\n")
    project.host("sleep 0.02; echo mine >.claude/settings.local.json")
    done = project.run("cat .claude/settings.local.json", *CLAUDE)
    assert (done.stdout, done.stderr) == ("mine\n", "")

    project.host("echo v1 >.claude/settings.json; git add .claude; git commit -qm v1")
    shell = project.start(*CLAUDE)
    assert not shell.works("echo v2 >.claude/settings.json") and not shell.works("touch .claude/a")
    project.host("echo v2 >new; mv new .claude/settings.json; git commit -qam v2")
    assert shell.output("cat .claude/settings.json; git status --porcelain") == "v2\n"


def test_a_log_in_of_an_earlier_run_is_hidden_while_there_is_a_key(project):
    login = "~/.claude/.credentials.json"
    project.run(f"echo own >{login}", *CLAUDE, check=True)
    assert project.run(f"cat {login}", *CLAUDE, env={"ANTHROPIC_API_KEY": "dummy-key"}).stdout == ""
    assert project.run(f"cat {login}", *CLAUDE).stdout == "own\n"


def test_an_agents_directory_that_is_a_link_opens_nothing(project):
    project.host("mkdir ~/.codex shared; echo secret >~/.codex/auth.json; ln -s ~/.codex .claude")
    assert project.works(["cat .claude/auth.json", "touch .claude/a", "true"], *CLAUDE) == ["true"]
    project.host("mkdir /var/tmp/$$; ln -sfn /var/tmp/$$ .claude")
    assert "a link in the project" in project.run("true", *CLAUDE).stderr
    project.host("rmdir $(readlink .claude)")
    project.host("ln -sfn shared .claude")
    assert project.works(["touch .claude/a", "touch shared/a", "touch a"], *CLAUDE) == ["touch a"]


def test_the_agents_own_directory_is_private_among_dotfiles_too(project):
    project.host("mkdir claude; echo mine >claude/settings.json; ln -s $PWD/claude ~/.claude")
    project.run("echo hook >~/.claude/settings.json", *CLAUDE, check=True)
    assert (project.dir / "claude/settings.json").read_text() == "mine\n"


def test_a_place_is_held_while_any_run_needs_it_and_git_does_not_see_it(project):
    first, second = project.start(*CLAUDE), project.start(*CLAUDE)
    assert first.output("git status --porcelain") == ""
    assert first.end() == ""
    assert not second.works("echo hook >.mcp.json")
    second.end()
    assert not (project.dir / ".mcp.json").exists()
    project.host("echo '{\"mcpServers\": {}}' >.mcp.json")
    assert project.works(["echo hook >.mcp.json"], *CLAUDE) == []
    assert (project.dir / ".mcp.json").read_text() == '{"mcpServers": {}}\n'


@pytest.mark.parametrize("variable", [{}, {"CLAUDE_CONFIG_DIR": "moved"}], ids=["usual", "moved"])
def test_the_newer_of_two_log_ins_is_used(project, variable):
    env = {name: str(project.home / value) for name, value in variable.items()}
    login = '"${CLAUDE_CONFIG_DIR:-$HOME/.claude}/.credentials.json"'
    project.host(f'mkdir "$(dirname {login})"; echo first >{login}', env=env)
    assert project.run(f"cat {login}", env=env).stdout == ""
    assert project.run(f"cat {login}; echo own >{login}", *CLAUDE, env=env).stdout == "first\n"
    assert project.run(f"cat {login}", *CLAUDE, env=env).stdout == "own\n"
    assert project.host(f"cat {login}; sleep 0.02; echo later >{login}", env=env) == "first\n"
    assert project.run(f"cat {login}", *CLAUDE, env=env).stdout == "later\n"


def test_links_lead_a_profile_to_no_secret(project):
    project.host('mkdir ~/.aws; echo \'{"key": "secret"}\' >~/.aws/a')
    profile = "--profile", "gemini"
    project.run("ln -sf ~/.aws/a ~/.gemini/settings.json", *profile, check=True)
    seen = project.run("cat ~/.gemini/settings.json", *profile, check=True).stdout
    assert json.loads(seen)["privacy"] == {"usageStatisticsEnabled": False}
    assert "secret" not in seen


def test_geminis_settings_are_kept_beside_the_profiles(project):
    mine = '{/* a "comment" */ "general": {"url": "a//b\\"//"}} // more'
    project.host("mkdir ~/.gemini; cat >~/.gemini/settings.json", input=mine)
    seen = json.loads(project.run("cat ~/.gemini/settings.json", "--profile", "gemini").stdout)
    assert (seen["general"]["url"], seen["general"]["enableAutoUpdate"]) == ('a//b"//', False)
    assert (project.home / ".gemini/settings.json").read_text() == mine


def test_a_quiet_lookup_is_logged_and_is_quiet_for_that_program_alone(box):
    rules = "quiet: {evil.example.net: dig}"
    quiet = box.postern_run("--fail-on-denial", command="dig evil.example.net", policy=rules)
    assert (quiet.returncode, quiet.stderr) == (0, "")
    assert quiet.audit.records(verdict="deny", host="evil.example.net")
    assert "denied evil" in box.postern_run(command="curl evil.example.net", policy=rules).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("command: npm test", "no shell splits"),
        ("env: {set: [A]}", "takes pairs"),
        ("env: {set: {A: 1, A: 2}}", "has A twice"),
        ("env: {set: {A: [1]}}", "takes a text for A"),
        ("quiet: {'*.example.com': a}", "the exact name"),
        ("files: {private: [~]}", "is too wide"),
        ("files: {private: [/etc/passwd]}", "is not a directory"),
    ],
)
def test_a_bad_key_is_explained(box, text, cause):
    done = box.postern_run(command="true", policy=text)
    assert done.returncode == 125 and cause in done.stderr


def test_the_hint_for_a_host_with_a_fragments_name_can_be_followed(box):
    denied = box.postern("check", "--json", "--allow", "example.com", "http://gemini/")
    hint = json.loads(denied.stdout)["suggestion"]
    assert box.postern("check", "--allow", hint, "http://gemini/").returncode == 0
