"""`graphql`, `mcp` and `json`: `check` and the worker agree, and what is refused never arrives."""

import gzip
import hashlib
import json
from urllib.parse import urlencode

import pytest
from controlling import held, operate
from inspecting import H1, H2, SCRIPTED, ScriptedOrigin, arrivals, curl, each_pairing, policy
from rudeness import reset
from streams import read_until, response

from lab import PATIENCE_S

pytestmark = pytest.mark.usefixtures("app")

OK, DENIED, UNREADABLE = "", "body-not-allowed", "malformed"
BESIDE_ANOTHER = "--all", "--match-user", "other"
JSON = "Content-Type: application/json"
TERMS = {
    "graphql": {"mutations": ["open"]},
    "mcp": {"tools": ["search", "read_*"], "ask": ["create"]},
    "json": {"/model": ["small", 7], "/tools/*/type": ["custom"], "/mcp_servers": [],
             "/image/url": ["data:*", None], "/a~1b/1": [True]},
}  # fmt: skip


def rules(host=H1):
    return policy(*({"host": host, "paths": [f"/{kind}"], kind: TERMS[kind]} for kind in TERMS))


def query(text, **more):
    return json.dumps({"query": text, **more})


def call(tool, number=1, **more):
    message = {"jsonrpc": "2.0", "id": number, "method": "tools/call"}
    return json.dumps(message | {"params": {"name": tool, "arguments": {"q": "SECRET"}}} | more)


def send(inside, path, body, *options, version="1.1", host=H1):
    (inside.dir / "body").write_bytes(body if isinstance(body, bytes) else body.encode())
    options = options or ("-H", JSON)
    return curl(inside, version, f"https://{host}/{path}", "--data-binary", "@body", *options)


CASES = {
    "graphql": [
        (query("{ viewer { comment } }"), OK),
        (query("mutation A($x: I = {a: [1.5e-3]}) @d { comment: open(t: $x) { merge } }"), OK),
        (query('mutation { open(t: ") { a } comment(") __typename } # comment'), OK),
        (query('mutation { open(t: """ " ) comment( \\n """) }'), OK),
        (query("query { ...F } fragment F on Q { comment ...F } mutation { open }"), OK),
        (f"[{query('{a}')}, {query('mutation { open }')}]", OK),
        (query("mutation { comment }"), DENIED),
        (query("mutation { open: comment }"), DENIED),
        (query("mutation { open, comment @skip(if: true) }"), DENIED),
        (query("mutation { ... on Mutation { ... @d { comment } } }"), DENIED),
        (query("mutation { ...A } fragment A on M { ...B } fragment B on M { comment }"), DENIED),
        (query("query A { a } mutation B { comment }", operationName="A"), DENIED),
        (query("subscription { a }"), DENIED),
        (f"[{query('{a}')}, {query('mutation { comment }')}]", DENIED),
        (query("mutation { ...A } fragment A on M { open } fragment A on M { b }"), UNREADABLE),
        (query("mutation { ...A }"), UNREADABLE),
        (query("mutation { open # \r comment \n }"), UNREADABLE),
        (query('mutation { open(a: """\\\\""") comment(a: """""") }'), UNREADABLE),
        (query("mutation { open"), UNREADABLE),
        (query("{" * 100_000), UNREADABLE),
        (query(""), UNREADABLE),
        (query("{a}", extensions={"persistedQuery": {"sha256Hash": "00"}}), UNREADABLE),
        (query("{a}", documentId="7"), UNREADABLE),
        (query("{a}", Query="mutation { comment }"), UNREADABLE),
        ('{"query": "mutation { comment }", "query": "{a}"}', UNREADABLE),
        ("[]", UNREADABLE),
    ],
    "mcp": [
        (call("search"), OK),
        (f"[{call('read_file')}, {call('search', 2)}]", OK),
        ('{"jsonrpc": "2.0", "method": "notifications/initialized"}', OK),
        ('{"jsonrpc": "2.0", "id": 1, "result": {}}', OK),
        (call("remove"), DENIED),
        (call("Search"), DENIED),
        (call("remove", None), DENIED),
        (f"[{call('search')}, {call('remove', 2)}]", DENIED),
        (call("search\0remove"), UNREADABLE),
        (call("remove", method="ping", Method="tools/call"), UNREADABLE),
        (call("search", paramz={"name": "remove"}).replace("z", "\u017f"), UNREADABLE),
        (call("search", params={"name": "search", "NAME": "remove"}), UNREADABLE),
        (call("search", method="admin/run"), UNREADABLE),
        (call("search") + call("remove"), UNREADABLE),
    ],
    "json": [
        ('{"model": "small", "tools": [{"type": "custom"}, {"name": "x"}], "text": "\\u0000"}', OK),
        ('{"model": 7.0, "image": {"url": "data:image/png"}, "a/b": [0, true]}', OK),
        ('{"image": {"url": null}, "_model": "large", "big": 123456789012345678901234}', OK),
        (json.dumps({"image": {"url": "data:" + 'a"é\\' * 300}}), OK),
        ('{"model": "large"}', DENIED),
        (json.dumps({"text": '"\\' * 300, "model": "large"}), DENIED),
        (b'{"text": "%s\xc3a\xa9"}' % (b"a" * 300), UNREADABLE),
        ('{"text": "%s\\x"}' % ("a" * 300), UNREADABLE),
        ('{"model": "7"}', DENIED),
        ('{"model": ["small"]}', DENIED),
        ('{"\\u006dodel": "large"}', DENIED),
        ('{"MODEL": "large"}', DENIED),
        ('[{"model": "large"}]', DENIED),
        ('{"mcpServers": null}', DENIED),
        ('{"tools": [{"type": "custom"}, {"type": "web_fetch"}]}', DENIED),
        ('{"tools": {"type": "web_fetch"}}', DENIED),
        ('{"image": {"url": "https://example.net/data:"}}', DENIED),
        ('{"a/b": [true, false]}', DENIED),
        ('{"model": "large", "model": "small"}', UNREADABLE),
        ('{"model": "small"}'.encode("utf-16"), UNREADABLE),
        ("[" * 5000 + "]" * 5000, UNREADABLE),
        (json.dumps([[]] * 200_000), UNREADABLE),
    ],
}


@pytest.mark.parametrize("kind", CASES)
def test_verdicts(box, guard, app, kind):
    inside = guard(policy=rules())
    for body, reason in CASES[kind]:
        app.reset()
        answer = send(inside, kind, body)
        assert (answer.reason, len(arrivals(app.log))) == (reason, reason == OK), body[:200]
        arguments = "--policy", inside.policy, "--body", inside.dir / "body", "--json"
        checked = box.postern("check", *arguments, f"https://{H1}/{kind}")
        assert json.loads(checked.stdout).get("reason", OK) == reason, body[:200]
    assert "SECRET" not in "".join(inside.audit.lines())


@each_pairing
@pytest.mark.parametrize("selectors", [(), BESIDE_ANOTHER], ids=["alone", "beside"])
def test_a_prompt_of_megabytes_arrives_unchanged(box, app, version, host, selectors):
    inside = box.daemon(*selectors, policy=rules(host))
    how = {"version": version, "host": host}
    prompt = {"text": 'é"\n' * 800_000}
    late = send(inside, "json", json.dumps(prompt | {"mcp_servers": []}), **how)
    assert late.verdict == (403, DENIED) and "/mcp_servers: to lift that" in late.body
    assert send(inside, "json", " " * (33 << 20), **how).verdict == (413, "limit")
    assert not arrivals(app.log)
    for body, *options in [
        (json.dumps(prompt).encode(), "-H", f"{JSON}; charset=UTF-8"),
        (gzip.compress(json.dumps(prompt).encode()), "-H", JSON, "-H", "Content-Encoding: gzip"),
    ]:
        arrived = send(inside, "json", body, *options, **how).json()
        assert arrived["sha256"] == hashlib.sha256(body).hexdigest()


def test_bodies_that_wait_for_the_thread_each_get_their_own_verdict(box, app):
    """Some clients leave, and the policy changes, while theirs is being read."""
    inside = box.daemon(*BESIDE_ANOTHER, policy=rules())
    clients = [inside.connect(H1, 80) for _ in range(12)]
    for number, client in enumerate(clients):
        body = json.dumps({"model": ["small", "other"][number % 2], "list": [number] * 100_000})
        head = f"POST /json HTTP/1.1\r\nHost: {H1}\r\n{JSON}\r\nContent-Length: {len(body)}\r\n\r\n"
        client.sendall((head + body).encode())
    for client in clients[1::4]:
        reset(client)
    operate(box, inside, "reload", check=True)
    assert [response(client).status for client in clients[::2]] == [200] * 6
    assert [response(client).status for client in clients[3::4]] == [403] * 3
    assert len(arrivals(app.log)) == 6


def test_a_body_must_have_one_meaning(box, app):
    inside, body = box.daemon(policy=rules()), '{"model": "small"}'
    for headers in [
        ["Content-Type: application/x-www-form-urlencoded"],
        ["Content-Type:"],
        [f"{JSON}; charset=utf-7"],
        [JSON, "Content-Type: text/plain"],
        [JSON, "Content-Encoding: zstd"],
        [JSON, "Content-Encoding: gzip"],
    ]:
        options = [word for header in headers for word in ("-H", header)]
        assert send(inside, "json", body, *options).verdict == (400, UNREADABLE), headers
    bomb = gzip.compress(b" " * (64 << 20) + body.encode())
    assert "32 MiB" in send(inside, "json", bomb, "-H", JSON, "-H", "Content-Encoding: gzip").body
    assert send(inside, "mcp", call("search"), "-H", JSON, "-H", "Mcp-Name: remove").status == 400
    assert send(inside, "graphql?query=mutation%7Bcomment%7D", query("{a}")).status == 400
    assert not arrivals(app.log)
    assert send(inside, "json", body).status == 200


def test_graphql_by_get_and_as_text(box, app):
    inside = box.daemon(policy=rules())

    def get(*pairs):
        return curl(inside, "2", f"https://{H1}/graphql?{urlencode(pairs)}").reason

    as_text = "-H", "Content-Type: application/graphql"
    assert get(("query", "mutation { comment }")) == DENIED
    assert get(("query", "mutation { comment }"), ("query", "{a}")) == UNREADABLE
    assert get(("query", "{a}"), ("extensions", '{"persistedQuery": {}}')) == UNREADABLE
    assert send(inside, "graphql", "mutation { comment }", *as_text).reason == DENIED
    assert not arrivals(app.log)
    assert get(("query", "query A { a }"), ("variables", "{}"), ("operationName", "A")) == OK
    assert send(inside, "graphql", "mutation { open }", *as_text).reason == OK
    inside.audit.wait(verdict="allow", graphql={"mutations": ["open"]})


def test_a_refused_call_gets_an_error_of_json_rpc(box, app):
    inside = box.daemon(policy=rules())
    errors = send(inside, "mcp", f"[{call('search', 'a')}, {call('remove', 2)}]").json()
    assert [each["id"] for each in errors] == ["a", 2]
    assert "`mcp.tools` does not allow remove" in errors[0]["error"]["message"]
    inside.audit.wait(verdict="deny", reason=DENIED, mcp={"tools": ["search", "remove"]})
    assert not arrivals(app.log)
    assert send(inside, "mcp", call("search")).status == 200


def test_one_tool_waits_for_a_person_who_sees_its_arguments(box, guard, app):
    inside = guard(policy=rules())
    for action in "reject", "approve":
        client = inside.spawn(send, inside, "mcp", call("create"))
        [request] = held(box, inside)
        shown = operate(box, inside, "approvals").stdout
        assert '  tool      create\n  arguments {"q": "SECRET"}\n' in shown
        assert "preview" not in shown and not arrivals(app.log)
        operate(box, inside, action, request["id"], check=True)
        assert ("error" in client.result(PATIENCE_S).json()) == (action == "reject")
    assert arrivals(app.log) == [("POST", "/mcp")]
    assert "SECRET" not in "".join(inside.audit.lines())


def test_a_body_that_only_looks_like_a_call_is_shown_as_it_is(box):
    inside = box.daemon(policy=policy({"host": H1, "ask": True}))
    accept = "-H", JSON, "-H", "Accept: application/json, text/event-stream"
    inside.spawn(send, inside, "pulls", call("create", head="smuggled"), *accept)
    [request] = held(box, inside)
    shown = operate(box, inside, "approvals").stdout
    assert "  tool      create" in shown and "smuggled" in shown
    operate(box, inside, "reject", request["id"], check=True)


@pytest.mark.parametrize(
    ("later", "reason"),
    [
        (rules().replace("create", "other"), DENIED),
        (policy({"host": H1, "inspect": True}), "not-approved"),
    ],
    ids=["other-tool", "no-terms"],
)
def test_a_held_call_does_not_outlive_the_terms_that_allowed_it(box, app, later, reason):
    inside = box.daemon(policy=rules())
    client = inside.spawn(send, inside, "mcp", call("create"))
    held(box, inside)
    inside.policy.write_text(later)
    operate(box, inside, "reload", check=True)
    assert client.result(PATIENCE_S).reason == reason
    assert not arrivals(app.log)


@pytest.mark.parametrize("with_credential", [False, True])
@pytest.mark.parametrize("form", ["{}", "id: 1\r\ndata: {}\r\n\r\n"], ids=["json", "events"])
def test_other_tools_are_left_out_of_the_list(lab, box, form, with_credential):
    origin, text = ScriptedOrigin(lab, box), json.loads(rules(SCRIPTED))
    text["credentials"] = [{"host": SCRIPTED, "env": "KEY"}] * with_credential
    inside = box.daemon(policy=json.dumps(text), env={"KEY": "ONE-and-TWO"})
    client, body = inside.tls(SCRIPTED), '{"jsonrpc":"2.0","id":1,"method":"tools/list"}'
    head = f"POST /mcp HTTP/1.1\r\nHost: {SCRIPTED}\r\n{JSON}\r\nContent-Length: {len(body)}"
    client.sendall(f"{head}\r\n\r\n{body}".encode())
    server = origin.accept()
    read_until(server, b'list"}')

    def listing(*names):
        message = {"id": 1, "result": {"tools": [{"name": name} for name in names]}}
        return form.format(json.dumps(message, separators=",:"))

    reply = listing("remove", "search", "create", "other")
    kind = "application/json" if form == "{}" else "text/event-stream"
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {len(reply)}\r\n\r\n"
    for byte in head + reply:
        server.sendall(byte.encode())
    assert response(client).body.decode() == listing("search", "create")


def test_observe_mode_lets_it_pass_and_learn_writes_its_keys(box, app):
    inside = box.daemon("--observe", policy=policy(*json.loads(rules())["allow"], H2))
    for path, body in [("graphql", query("mutation { comment }")), ("mcp", call("remove")),
                       ("mcp", call("*"))]:  # fmt: skip
        assert send(inside, path, body).status == 200
    assert curl(inside, "1.1", f"https://{H1}/mcp").status == 200
    inside.audit.wait(verdict="allow", reason="observed", mcp={"tools": ["remove"]})
    inside.stop()
    learned = json.loads(box.postern("learn", "--json", inside.audit.path).stdout)["policy"]
    assert [(r["paths"], r.get("graphql"), r.get("mcp")) for r in learned["allow"]] == [
        (["/graphql"], {"mutations": ["comment"]}, None),
        (["/mcp"], None, {"tools": ["remove"]}),
    ]


def test_observe_mode_holds_only_what_the_rule_that_asks_matches(box):
    inside = box.daemon("--observe", policy=policy({"host": H1, "methods": ["POST"], "ask": True}))
    assert curl(inside, "1.1", f"https://{H1}/").status == 200
    inside.spawn(send, inside, "held", "{}")
    operate(box, inside, "reject", held(box, inside)[0]["id"], check=True)


def test_learn_allows_no_request_that_json_denied(box):
    inside = box.daemon(policy=rules())
    assert [send(inside, "json", f'{{"model": "{each}"}}').status for each in ("small", "x")] == [
        200,
        403,
    ]
    assert send(inside, "mcp", call("search")).status == 200
    inside.stop()
    learned = json.loads(box.postern("learn", "--json", inside.audit.path).stdout)
    assert [rule["paths"] for rule in learned["policy"]["allow"]] == [["/mcp"]]
    assert "were denied" in learned["left_out"][0]["note"]


@pytest.mark.parametrize(
    ("terms", "flags"),
    [
        ("git: {repos: a/b}", set()),
        ("git: {repos: a/b, push: refs/heads/a}", {"writes", "unapproved"}),
        ("graphql: {}", set()),
        ("graphql: {mutations: [a]}", {"writes", "unapproved"}),
        ("mcp: {ask: [a]}", {"writes"}),
        ("mcp: {tools: [a]}", {"writes", "unapproved"}),
    ],
)
def test_surface_says_which_writes_remain(box, terms, flags):
    rule = "--allow", f"{{host: example.com, {terms}}}"
    [entry] = json.loads(box.postern("surface", "--json", *rule).stdout)["entries"]
    assert set(entry["flags"]) & {"writes", "unapproved"} == flags
    assert f"    {terms.split(':')[0]}: {{" in box.postern("surface", *rule).stdout


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("git: true", "takes keys, as in"),
        ("git: {push: [refs/heads/a]}", "`git.repos` lists"),
        ("git: {repos: ['https://example.com/a/b']}", "with no scheme or host"),
        ("git: {repos: [a/b], push: [main]}", "takes whole refs"),
        ("git: {repos: [a/b], push: [refs/**/a]}", "only as a ref's last part"),
        ("git: {repos: [a/b], delete: true}", "no effect"),
        ("git: {repos: [a/b]}, paths: [/a]", "chooses its own"),
        ("graphql: {mutation: [a]}", "mutations"),
        ("graphql: {queries: }", "for none, write []"),
        ("mcp: {tools: a b}", "takes a list"),
        ("mcp: {tools: ['*'], ask: true}", "takes names, not true or false"),
        ("graphql: {queries: no}", "takes names, not true or false"),
        ("mcp: {}, json: {/a: []}", "one of"),
        ("mcp: {}, upgrade: true", "cannot read"),
        ("mcp: {}, inspect: false", "contradicts `mcp`"),
        ("json: {tools.type: []}", "JSON pointers"),
        ("json: {/a: [], /a: [1]}", "repeated"),
        ("json: {/a: [[1]]}", "plain values"),
    ],
)
def test_a_mistake_is_named(box, terms, message):
    done = box.postern("check", "--allow", f"{{host: example.com, {terms}}}")
    assert done.returncode == 2 and message in done.stderr
