"""An `aws` credential, against SeaweedFS, which checks every signature, and against botocore."""

import base64
import hashlib
import http.client
import json
import os
import zlib

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from lab import REPOSITORY, SPARE4, wait_for
from lab.servers import await_port

HOST, ADDRESS = "s3.wild.example.com", SPARE4[52]
KEY_ID, SECRET = "AKIADUMMYDUMMY000001", "dummy/secret+0123456789abcdefghijklmnopqr"
PROFILES = f"""[default]
aws_access_key_id=wrong
aws_secret_access_key=wrong
[agent]\r
aws_access_key_id = {KEY_ID}\r
aws_secret_access_key = {SECRET}\r
"""
SIGNED = "AWS4-HMAC-SHA256 Credential=x/20260101/us-east-1/s3/aws4_request, Signature=0"


def policy(host=HOST, ports=(8333,), **credential):
    credential = credential or {"aws": {"profile": "agent", "services": ["s3"]}}
    allow = [{"host": host, "ports": ports, "protocol": "tls"}]
    return json.dumps({"allow": allow, "credentials": [{"host": "*.example.com", **credential}]})


@pytest.fixture
def s3(lab, box, project):
    """Starts the server. Gives a function that runs the AWS CLI beside it, with the real keys."""
    lab.dns.set(HOST, ADDRESS)
    internet, errors = box.internet, box.internet.log_file()
    identity = {"name": "agent", "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}]}
    (internet.dir / "s3.json").write_text(
        json.dumps({"identities": [identity | {"actions": ["Admin"]}]})
    )
    command = f"""exec {REPOSITORY}/build/peers/conda/bin/weed server -dir . -ip {ADDRESS}
        -master.volumeSizeLimitMB 64 -s3 -s3.config s3.json -s3.cert.file {lab.web.certificate}
        -s3.key.file {lab.web.key} -volume.port 8081 -master.raftHashicorp"""
    with errors.open("a") as log:
        internet.popen(command.replace("\n", " "), stdout=log, stderr=log)
    project.host("mkdir ~/.aws && cat >~/.aws/credentials", input=PROFILES)

    def aws(words):
        options = f"--profile agent --endpoint-url https://{HOST}:8333 --ca-bundle {lab.web.ca}"
        return project.outside(f"aws {options} {words}", timeout=60)

    for _ in range(6):
        try:
            await_port(internet, ADDRESS, 8333, errors)
            break
        except (AssertionError, TimeoutError):
            continue
    wait_for(lambda: aws("s3 mb s3://bucket").returncode == 0, errors.read_text)
    return aws


def test_the_aws_cli_and_boto3_work_with_placeholders(box, project, s3):
    (box.dir / "policy.yaml").write_text(policy())
    url = f"https://{HOST}:8333"
    boto3 = f"""import boto3; s3 = boto3.client('s3', endpoint_url='{url}'); \
        s3.put_object(Bucket='bucket', Key='sum', Body=open('large', 'rb'), \
        ChecksumAlgorithm='CRC32', Metadata={{'key': 'two  spaces'}})"""
    done = project.run(
        f"""
        aws() {{ command aws --endpoint-url {url} "$@"; }}
        head -c 20M /dev/urandom >large
        aws s3 cp --quiet large 's3://bucket/a b/é+(1)=&.bin'
        aws s3 cp --quiet 's3://bucket/a b/é+(1)=&.bin' copy && cmp large copy
        /usr/bin/python3 -c "{boto3}"
        aws s3 ls --page-size 1 --recursive s3://bucket/ && aws s3 ls 's3://bucket/a b/'
        aws sts get-caller-identity || env; cat ~/.aws/credentials || true""",
        *("--policy", box.dir / "policy.yaml"),
        env={"AWS_REGION": "us-east-1", "AWS_PROFILE": "agent"},
        timeout=180,
    )
    assert done.returncode == 0, done.stderr
    assert "service-not-allowed" in done.stderr and SECRET not in done.stdout + done.stderr
    assert done.stdout.count("20971520") == 3
    assert s3("s3 cp s3://bucket/sum summed && cmp large summed").returncode == 0
    assert "two  spaces" in s3("s3api head-object --bucket bucket --key sum").stdout
    wrong = project.outside(f"aws --endpoint-url {url} --no-verify-ssl s3 ls s3://bucket")
    assert "InvalidAccessKeyId" in wrong.stderr


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_signed_chunks_are_signed_anew(box, project, s3, version):
    inside, data = box.sandbox(policy=policy()), os.urandom(3_000_000)
    pieces = [data[at : at + 131072] for at in range(0, len(data), 131072)]
    chunks = b"".join(b"%x;chunk-signature=%064d\r\n%s\r\n" % (len(p), 0, p) for p in pieces)
    last = b"0;chunk-signature=%064d\r\n" % 0
    checksum = base64.b64encode(zlib.crc32(data).to_bytes(4, "big"))
    trailer = b"x-amz-checksum-crc32:%s\r\nx-amz-trailer-signature:%064d\r\n" % (checksum, 0)

    def put(name, body, variant=""):
        (inside.dir / "body").write_bytes(body)
        headers = [f"Authorization: {SIGNED}", f"x-amz-decoded-content-length: {len(data)}"]
        headers += [f"x-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD{variant}"]
        headers += ["Content-Encoding: aws-chunked"]
        headers += ["x-amz-trailer: x-amz-checksum-crc32"] * bool(variant)
        options = [f"--http{version}", *(f"-H{header}" for header in headers), "-T", "body"]
        return inside.run(["curl", "-sS", *options, f"https://{HOST}:8333/bucket/{name}"]).stdout

    assert put("plain", chunks + last + b"\r\n") == ""
    assert put("trailer", chunks + last + trailer + b"\r\n", "-TRAILER") == ""
    assert "within a chunk" in put("cut", chunks[:-9])
    assert s3("s3 cp --recursive s3://bucket fetched").returncode == 0
    fetched = {path.name: path.read_bytes() for path in (project.dir / "fetched").iterdir()}
    assert fetched == {"plain": data, "trailer": data}


@pytest.mark.parametrize("service", ["lambda", "s3tables"])
def test_other_services_get_the_signature_that_botocore_makes(lab, box, service):
    lab.app.reset()
    keys = {"Version": 1, "AccessKeyId": KEY_ID, "SecretAccessKey": SECRET}
    keys["SessionToken"] = token = "dummy-session-token-0123456789"
    credential = {"aws": {"services": [service]}, "command": ["echo", json.dumps(keys)]}
    inside = box.sandbox(policy=policy("h1.example.com", [443], **credential))
    target, body = "/functions/a%3Ab%20c/invocations?b=%2F%20&a=2&a=1&a-b", os.urandom(400_000)
    client = http.client.HTTPConnection("h1.example.com")
    client.sock = inside.tls("h1.example.com")
    headers = {"Authorization": SIGNED.replace("s3", service), "X-Amz-Security-Token": "own"}
    client.request("POST", target, body, headers | {"X-Amz-Target": "a   b"})
    echoed = client.getresponse().read().decode()
    arrived = json.loads(echoed)
    assert arrived["sha256"] == hashlib.sha256(body).hexdigest() and token not in echoed

    stamp = arrived["headers"]["x-amz-date"]
    signed = {"X-Amz-Date": stamp, "X-Amz-Security-Token": token, "X-Amz-Target": "a   b"}
    request = AWSRequest("POST", f"https://h1.example.com{target}", signed, body)
    request.context["timestamp"] = stamp
    auth = SigV4Auth(Credentials(KEY_ID, SECRET, token), service, "us-east-1")
    to_sign = auth.string_to_sign(request, auth.canonical_request(request))
    assert arrived["headers"]["authorization"].endswith(auth.signature(to_sign, request))
