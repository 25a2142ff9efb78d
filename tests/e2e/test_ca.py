"""The CA that signs for inspected hosts, its leaves, and the roots that origins must lead to."""

import re
import shutil
import ssl

import pytest
from inspecting import SCRIPTED, SCRIPTED_ADDRESS, curl, inspected, policy, server_context
from streams import read_until

from lab.postern import binary
from lab.topology import USER

POLICY = """
    version: 1
    allow:
      - {host: example.com, inspect: true}
      - {host: "*.wild.example.com", inspect: true}
"""
P256 = "-newkey ec -pkeyopt ec_paramgen_curve:P-256"


def printed_ca(box, inside):
    return box.postern("ca", "--state-dir", inside.state_dir, check=True).stdout


def leaf_of(inside, ca, host="example.com"):
    """After a handshake that OpenSSL verified as strictly as it can."""
    context = ssl.create_default_context(cafile=ca)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    with context.wrap_socket(inside.connect(host, 443), server_hostname=host) as tls:
        return ssl.DER_cert_to_PEM_cert(tls.getpeercert(binary_form=True))


def x509(box, pem, options):
    return box.run(f"openssl x509 -noout {options}", input=pem, check=True).stdout


def make_ca(box, name, options=P256, usage="keyCertSign", days=2):
    script = f"""openssl req -x509 -nodes -subj /CN={name} -days {days} {options} \
        -addext keyUsage=critical,{usage} -keyout {name}.key -out {name}.pem"""
    box.run(script, check=True)
    return "--ca-cert", box.dir / f"{name}.pem", "--ca-key", box.dir / f"{name}.key"


def fetch(inside, ca):
    command = ["curl", "-sS", "--cacert", ca, "-w", "%{http_code}", "https://example.com/"]
    return inside.run(command).stdout


def test_a_leaf_names_one_host_and_passes_strict_verification(box, guard):
    inside = guard(policy=POLICY)
    ca = inside.ca
    box.run(["openssl", "verify", "-x509_strict", "-check_ss_sig", "-CAfile", ca, ca], check=True)
    assert "PRIVATE" not in ca.read_text()
    constraints = x509(box, ca.read_text(), "-ext basicConstraints")
    assert re.search(r"critical\s+CA:TRUE, pathlen:0", constraints)

    hosts = "example.com", "a" * 63 + ".wild.example.com"
    leaves = [leaf_of(inside, ca, host) for host in hosts]
    for host, leaf in zip(hosts, leaves, strict=True):
        assert x509(box, leaf, "-ext subjectAltName").split("\n")[1].strip() == f"DNS:{host}"
        assert "TLS Web Server Authentication" in x509(box, leaf, "-ext extendedKeyUsage")
        assert box.run(f"openssl x509 -noout -checkend {8 * 86400}", input=leaf).returncode == 1
    assert x509(box, leaves[0], "-serial") != x509(box, leaves[1], "-serial")
    assert leaf_of(inside, ca) == leaves[0]


def test_each_run_has_a_ca_of_its_own_and_only_in_memory(box):
    runs = [box.sandbox(policy=POLICY) for _ in range(2)]
    subjects = {x509(box, printed_ca(box, run), "-subject") for run in runs}
    assert len(subjects) == 2
    with pytest.raises(ssl.SSLCertVerificationError):
        leaf_of(runs[0], runs[1].ca)
    assert box.run(["grep", "-rlD", "skip", "PRIVATE KEY", runs[0].state_dir]).returncode == 1


def test_ca_says_why_there_is_none(box):
    run = box.sandbox("--allow", "example.com")
    for state_dir, cause in (run.state_dir, "inspects no host"), (box.dir, "there is no CA in"):
        done = box.postern("ca", "--state-dir", state_dir)
        assert (done.returncode, done.stdout) == (1, "")
        assert cause in done.stderr


def test_a_daemons_ca_outlives_its_worker_and_itself(box):
    first = box.daemon("--allow", "example.com")
    ca = first.ca
    first.stop()
    assert printed_ca(box, first) == ca.read_text()
    assert (first.state_dir / "ca-key.pem").stat().st_mode & 0o777 == 0o600

    second = box.daemon("--state-dir", first.state_dir, policy=POLICY)
    assert fetch(second, ca).endswith("200")
    second.kill_worker()
    assert fetch(second, ca).endswith("200")


def test_a_stored_ca_is_replaced_when_expired_but_not_when_damaged(box):
    first = box.daemon()
    first.stop()
    stored = first.state_dir / "ca-key.pem"
    stored.write_text(stored.read_text()[:100])
    done = box.postern("daemon", "--all", "--state-dir", first.state_dir)
    assert done.returncode == 1
    assert f"{stored}: there is no private key in PEM form; remove it" in done.stderr

    make_ca(box, "old")
    box.run(f"openssl x509 -in old.pem -key old.key -days 0 | cat old.key - >{stored}", check=True)
    second = box.daemon("--state-dir", first.state_dir, policy=POLICY)
    assert "has expired" in second.stderr()
    assert leaf_of(second, second.ca)


@pytest.mark.parametrize("key", [P256, "-newkey rsa:2048", "-newkey ed25519"])
def test_a_given_ca_signs_leaves_that_end_with_it(box, key):
    daemon = box.daemon(*make_ca(box, "own", key), policy=POLICY)
    given = (box.dir / "own.pem").read_text()
    leaf = leaf_of(daemon, box.dir / "own.pem")
    assert x509(box, leaf, "-enddate") == x509(box, given, "-enddate")
    assert printed_ca(box, daemon) == given
    daemon.stop()
    assert printed_ca(box, daemon) == given
    assert not (daemon.state_dir / "ca-key.pem").exists()


def test_a_chain_is_sent_along_however_its_file_was_saved(box):
    make_ca(box, "root")
    make_ca(box, "middle", f"{P256} -CA root.pem -CAkey root.key")
    make_ca(box, "own", f"{P256} -CA middle.pem -CAkey middle.key")
    text = "".join((box.dir / name).read_text() for name in ("middle.pem", "own.key", "own.pem"))
    both = box.dir / "both.pem"
    both.write_text(text.strip(), encoding="utf-8-sig", newline="\r\n")
    daemon = box.daemon("--ca-cert", both, "--ca-key", both, policy=POLICY)
    assert "CN = own" in x509(box, leaf_of(daemon, box.dir / "root.pem"), "-issuer")
    printed = printed_ca(box, daemon)
    assert printed == (box.dir / "own.pem").read_text() + (box.dir / "middle.pem").read_text()


def test_a_ca_that_cannot_serve_is_a_usage_error_that_names_the_cause(box, lab):
    make_ca(box, "own")
    make_ca(box, "other")
    make_ca(box, "weak", "-newkey rsa:1024")
    make_ca(box, "signer", usage="digitalSignature")
    script = """set -e
        openssl pkey -in own.key -aes128 -passout pass:word -out locked.key
        openssl ec -in own.key -aes128 -passout pass:word -out old-locked.key
        openssl x509 -in own.pem -key own.key -days 0 -out expired.pem
        openssl x509 -in own.pem -outform der -out own.der
        head -n 3 other.pem | cat own.pem - > cut.pem"""
    box.run(script, check=True)
    for certificate, key, cause in [
        ("own.pem", "other.key", "the key does not match the certificate"),
        ("own.pem", "locked.key", "the key is encrypted"),
        ("own.pem", "old-locked.key", "the key is encrypted"),
        ("expired.pem", "own.key", "the certificate has expired"),
        (lab.web.certificate, lab.web.key, "is not a CA's"),
        ("signer.pem", "signer.key", "is not a CA's"),
        ("weak.pem", "weak.key", "the key is too short"),
        ("own.der", "own.key", "no certificate in PEM form"),
        ("cut.pem", "own.key", "a certificate is damaged"),
        ("own.key", "own.pem", "no private key in PEM form"),
        ("own.pem", "absent.key", "--ca-key absent.key: No such file"),
        ("/dev/zero", "own.key", "--ca-cert /dev/zero: File too large"),
    ]:
        done = box.postern("daemon", "--all", "--ca-cert", certificate, "--ca-key", key)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    done = box.postern("daemon", "--all", "--ca-cert", "own.pem")
    assert (done.returncode, "go together" in done.stderr) == (2, True)


def test_origins_are_verified_by_the_roots_that_the_environment_names(box, lab, guard):
    make_ca(box, "other")
    other = {"SSL_CERT_FILE": str(box.dir / "other.pem")}
    inside = guard(policy=POLICY, env=other)
    assert fetch(inside, inside.ca).endswith("502")
    assert not lab.web.log.records()
    inside.stop()

    (box.dir / "hashed").mkdir()
    shutil.copy(lab.web.ca, box.dir / "hashed")
    box.run("openssl rehash hashed", check=True)
    inside = guard(policy=POLICY, env=other | {"SSL_CERT_DIR": f"/absent:{box.dir}/hashed"})
    assert fetch(inside, inside.ca).endswith("200")


def test_posterns_own_ca_does_not_vouch_for_an_origin(box, lab):
    daemon = box.daemon("--ca-cert", lab.web.ca, "--ca-key", lab.web.dir / "ca.key", policy=POLICY)
    assert fetch(daemon, lab.web.ca).endswith("502")
    assert not lab.web.log.records()


@pytest.mark.parametrize(
    ("path", "cause"), [("/absent", "No such file"), ("/etc/hosts", "it holds no certificate")]
)
def test_inspection_does_not_start_without_roots(box, path, cause):
    options = {"command": ["true"], "env": {"SSL_CERT_FILE": path}, "user": USER}
    done = box.postern_run(policy=POLICY, **options)
    assert done.returncode == 125
    assert f"no trusted roots: SSL_CERT_FILE={path}: {cause}" in done.stderr
    assert box.postern_run("--allow", "example.com", **options).returncode == 0
    box.daemon("--allow", "example.com", env=options["env"])


def test_an_intermediate_ca_can_be_the_root_of_trust(box, lab):
    make_ca(box, "root")
    for name in "middle", "other":
        make_ca(box, name, f"{P256} -CA root.pem -CAkey root.key")
    script = f"""openssl req -x509 -nodes -subj /CN=leaf {P256} -CA middle.pem -CAkey middle.key \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{SCRIPTED} \
        -keyout leaf.key -out leaf.pem"""
    box.run(script, check=True)
    serve_tls(lab, box, server_context(box.dir / "leaf.pem", box.dir / "leaf.key"))
    for name, verdict in ("other", (502, "upstream-certificate")), ("middle", (204, "")):
        env = {"SSL_CERT_FILE": str(box.dir / f"{name}.pem")}
        inside = box.daemon(policy=policy({"host": SCRIPTED, "inspect": True}), env=env)
        assert curl(inside, "1.1", f"https://{SCRIPTED}/").verdict == verdict
        inside.stop()


def test_roots_may_be_only_in_openssls_directory(box, lab):
    (box.dir / "hashed").mkdir()
    shutil.copy(lab.web.ca, box.dir / "hashed")
    box.run("openssl rehash hashed", check=True)
    (box.dir / "policy.yaml").write_text(POLICY)
    script = f"""set -e; mount --bind hashed /etc/ssl/certs; unset SSL_CERT_FILE SSL_CERT_DIR
        exec {binary()} run --policy policy.yaml -- curl -fsS https://example.com/"""
    assert box.run(["unshare", "-m", "sh", "-c", script], check=True).stdout.startswith("hello")


def serve_tls(lab, box, context):
    def answer(peer):
        with context.wrap_socket(peer, server_side=True) as tls:
            read_until(tls, b"\r\n\r\n")
            tls.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")

    lab.dns.set(SCRIPTED, SCRIPTED_ADDRESS)
    box.internet.serve(SCRIPTED_ADDRESS, 443, answer)


@pytest.mark.parametrize("alpn", ["http/1.1", "h2"])
@pytest.mark.parametrize(
    "tls", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"]
)
def test_an_origin_that_wants_a_client_certificate_is_explained(box, lab, tls, alpn):
    make_ca(box, "client", usage="digitalSignature,keyCertSign")
    (box.dir / "client.key").chmod(0o644)
    context = server_context(lab.web.certificate, lab.web.key)
    context.load_verify_locations(box.dir / "client.pem")
    context.verify_mode, context.maximum_version = ssl.CERT_REQUIRED, tls
    context.set_alpn_protocols([alpn])
    serve_tls(lab, box, context)
    identity = "--cert", box.dir / "client.pem", "--key", box.dir / "client.key"
    request = "1.1", f"https://{SCRIPTED}/", *identity
    inside = inspected(box.daemon, SCRIPTED)
    answer = curl(inside, *request)
    assert answer.verdict == (502, "connect-failed")
    detail = inside.audit.wait(event="request", reason="connect-failed")["detail"]
    assert re.search("wants a client certificate.*`inspect: false`", detail)
    assert detail in answer.body

    context.verify_mode = ssl.CERT_OPTIONAL
    context.set_alpn_protocols(["http/1.1"])
    assert curl(inside, *request).status == 204
    inside.stop()
    context.verify_mode = ssl.CERT_REQUIRED
    assert curl(inspected(box.daemon, SCRIPTED, inspect=False), *request).status == 204
