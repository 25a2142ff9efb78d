"""The manual's examples are valid and true, and its links lead somewhere."""

import json
import re

import pytest

from lab import REPOSITORY

PAGES = [
    REPOSITORY / "README.md",
    REPOSITORY / "CHANGELOG.md",
    REPOSITORY / "tests/README.md",
    *sorted(REPOSITORY.glob("docs/*.md")),
]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
POLICY_KEY = re.compile(r"^(allow|deny|include|credentials|limits|files):", re.MULTILINE)


def examples():
    """Every YAML block is a policy or a plan, unless its first line names another tool's file."""
    for page in PAGES:
        blocks = [text for kind, text in FENCED.findall(page.read_text()) if kind == "yaml"]
        for number, text in enumerate(blocks, 1):
            if not re.match(
                r"# (kustomization|compose|prometheus|values|pod|\.github/\S+)\.yaml", text
            ):
                yield pytest.param(text, id=f"{page.name}-{number}")


def prose(page):
    return FENCED.sub("", page.read_text())


def links(page):
    return re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", prose(page))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("text", list(examples()))
def test_an_example_is_valid(box, text):
    example = box.dir / "example.yaml"
    example.write_text(text)
    if POLICY_KEY.search(text):
        for included in re.findall(r"\./(\w+\.yaml)", text):
            (box.dir / included).write_text("allow: [team.example.com]\n")
        result = box.postern("check", "--policy", example)
        assert result.returncode == 0, result.stderr
    else:
        # A plan is read first, and `false` enters no sandbox, so nothing is probed.
        result = box.postern("verify", "--plan", example, "--", "false")
        assert result.returncode == 1, result.stderr


def test_the_worked_examples_get_the_verdicts_and_rules_that_they_state(box):
    page = (REPOSITORY / "docs/policy.md").read_text()
    section = page.split("### Worked examples\n")[1].split("\n### ")[0]
    labels = {}
    for _, text in FENCED.findall(section):
        lines = text.splitlines()
        name = lines[0].removeprefix("# ")
        (box.dir / name).write_text(text)
        for number, line in enumerate(lines, 1):
            labels[f"{name}:{number}"] = line.rpartition("# ")[2]

    rows = [line.split(" | ") for line in section.splitlines() if line.startswith("| `")]
    assert rows
    for arguments, stated, _ in rows:
        words = arguments.strip("| `").split()
        answer = json.loads(
            box.postern("check", "--json", "--policy", "policy.yaml", *words).stdout
        )
        verdict = {"allow": "allowed", "deny": "denied"}[answer["verdict"]]
        if answer.get("asks"):
            verdict = "held"
        if answer.get("rule"):
            verdict += f" by {labels[answer['rule']]}"
        assert verdict == stated, arguments


def test_links_resolve():
    broken = []
    for page in PAGES:
        for path, anchor in links(page):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_readme_links_every_page():
    index = PAGES[0].read_text()
    assert not [page.name for page in PAGES[3:] if f"(docs/{page.name})" not in index]


def test_each_deployment_sets_the_same_variables_for_trust():
    places = "compose", "k8s/component", "k8s/chart/files"
    assert len({(REPOSITORY / place / "trust.env").read_text() for place in places}) == 1
