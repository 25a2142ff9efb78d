"""A box as a Kubernetes node: it calls real CNI plugins as a container runtime does."""

import itertools
import json
import subprocess
import textwrap
import uuid
from pathlib import Path
from typing import Any

from .box import Box
from .netns import Namespace, scratch
from .postern import TRUST_VARIABLES, Daemon, binary
from .topology import POSTERN, ROOTS

PLUGINS = Path("/usr/lib/cni")
ANNOTATIONS = "io.kubernetes.cri.pod-annotations"
Result = dict[str, Any]

_nodes, _numbers = itertools.count(1), itertools.count(1)


class Node:
    """`main` is the plugin that makes each pod's link. The internet can route to the pods."""

    def __init__(self, box: Box, main: str = "ptp", families: str = "46") -> None:
        self.box, self.plugin = box, POSTERN
        self.dir = scratch("node-")
        self.state_dir = self.dir / "state"
        self.policies, self.credentials = self.dir / "policies", self.dir / "credentials"
        self.policies.mkdir()
        self.credentials.mkdir()
        self.bundle = self.dir / "bundle.pem"
        self.bundle.write_text(ROOTS.read_text())
        # Its own, since an origin may still be sending to an earlier node's pods.
        number = next(_nodes) % 4096
        net4, net6 = f"10.{128 + number // 64}.{number % 64 * 4}.0/22", f"fd44:{number:x}::/64"
        nets = [{"4": (net4, "0.0.0.0/0"), "6": (net6, "::/0")}[each] for each in families]
        ipam = {
            "type": "host-local",
            "dataDir": str(self.dir / "ipam"),
            "ranges": [[{"subnet": subnet}] for subnet, _ in nets],
            "routes": [{"dst": default} for _, default in nets],
        }
        self.main = {"type": main, "isGateway": True, "ipam": ipam}
        box.sysctl("net.ipv4.ip_forward", 1)
        box.sysctl("net.ipv6.conf.all.forwarding", 1)
        box.internet.ip(
            f"route replace {net4} via {box.address4}", f"route replace {net6} via {box.address6}"
        )

    def write(self, name: str, policy: str) -> None:
        draft = self.dir / "draft"
        draft.write_text(textwrap.dedent(policy))
        draft.rename(self.policies / f"{name}.yaml")

    def daemon(self, *arguments: object, **options: Any) -> Daemon:
        places = "--policy-dir", self.policies, "--credentials-dir", self.credentials
        started = self.box.daemon(
            "--pods", *places, "--state-dir", self.state_dir, *arguments, **options
        )
        self.bundle.write_text(started.bundle.read_text())
        return started

    def postern(self, *arguments: object, **options: Any) -> "subprocess.CompletedProcess[Any]":
        return self.box.postern(*arguments, "--state-dir", self.state_dir, **options)

    def pod(self, namespace: str, **options: Any) -> "Pod":
        """A pod that the whole chain has added."""
        pod = Pod(self, namespace, **options)
        assert "code" not in (result := pod.cni("ADD")), result
        return pod


class Pod(Namespace):
    """It starts with the link that the main plugin gave it. Root runs its commands."""

    def __init__(
        self,
        node: Node,
        namespace: str,
        name: str | None = None,
        policy: str | None = None,
        uid: str | None = None,
    ) -> None:
        super().__init__()
        self.node, self.namespace, self.name = node, namespace, name or f"pod-{next(_numbers)}"
        self.sandbox = f"{namespace}/{self.name}"
        self.id, self.uid = uuid.uuid4().hex * 2, uid or str(uuid.uuid4())
        self.annotations = {} if policy is None else {"postern/policy": policy}
        self.result: Result = {}
        node.box.cleanup.callback(self.close)
        self.cleanup.callback(self.cni, "DEL")
        self.ip("link set lo up")
        self.result = self.main("ADD")
        assert "ips" in self.result, self.result
        self.addresses = [each["address"].partition("/")[0] for each in self.result["ips"]]

    def _environment(self, user: str) -> dict[str, str]:
        return super()._environment(user) | dict.fromkeys(TRUST_VARIABLES, str(self.node.bundle))

    def _call(self, program: Path, command: str, config: Result, **variables: str) -> Result:
        names = f"K8S_POD_NAMESPACE={self.namespace};K8S_POD_NAME={self.name}"
        environment = {
            "CNI_COMMAND": command,
            "CNI_CONTAINERID": self.id,
            "CNI_NETNS": self.path,
            "CNI_IFNAME": "eth0",
            "CNI_PATH": str(PLUGINS),
            "CNI_ARGS": f"IgnoreUnknown=1;{names};K8S_POD_UID={self.uid}",
        }
        previous = {"prevResult": self.result} if self.result else {}
        text = json.dumps({"cniVersion": "1.0.0", "name": "pods"} | previous | config)
        done = self.node.box.run([program], input=text, env=environment | variables)
        output: Result = json.loads(done.stdout or "{}")
        assert (done.returncode != 0) == ("code" in output), done
        return output

    def main(self, command: str) -> Result:
        return self._call(PLUGINS / str(self.node.main["type"]), command, self.node.main)

    def cni(self, command: str, config: Result | None = None, **variables: str) -> Result:
        """Calls postern's plugin. An error has a "code"."""
        binary()
        own = {"type": "postern", "stateDir": str(self.node.state_dir)}
        given = {"runtimeConfig": {ANNOTATIONS: self.annotations}} | (config or {})
        return self._call(self.node.plugin, command, own | given, **variables)

    def delete(self) -> None:
        assert self.cni("DEL") == {} == self.main("DEL")
