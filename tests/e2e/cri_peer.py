"""A container runtime that lists the same containers whatever the filter, until they are stopped.

cri_peer.py SOCKET CONTAINERS   prints "listed", or the sandbox to stop, for each call

CONTAINERS is JSON: [SANDBOX, NAME, STATE, AGE_S, ATTEMPT] for each. "stuck" cannot be stopped.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

containers = json.loads(sys.argv[2])


def varint(value):
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + varint(value >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value) if value else b""
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def container(sandbox, name, state, age_s, attempt):
    metadata, created = field(1, name) + field(2, attempt), time.time_ns() - age_s * 10**9
    annotation = field(1, "large") + field(2, "x" * 50_000)
    fields = {1: "id", 2: sandbox, 3: metadata, 6: state, 7: created, 9: annotation}
    return b"".join(field(*each) for each in fields.items())


def list_containers(request, context):
    print("listed", flush=True)
    return b"".join(field(1, container(*each)) for each in containers)


def stop(request, context):
    sandbox = request[2:].decode()
    print(sandbox, flush=True)
    if sandbox == "stuck":
        context.abort(grpc.StatusCode.UNKNOWN, "it is stuck")
    containers[:] = [each for each in containers if each[0] != sandbox]
    return b""


methods = {"ListContainers": list_containers, "StopPodSandbox": stop}
handlers = {name: grpc.unary_unary_rpc_method_handler(each) for name, each in methods.items()}
service = grpc.method_handlers_generic_handler("runtime.v1.RuntimeService", handlers)
server = grpc.server(ThreadPoolExecutor(1), [service])
server.add_insecure_port(f"unix:{sys.argv[1]}")
server.start()
print("ready", flush=True)
server.wait_for_termination()
