"""A Kubernetes cluster.

The kubelet and containerd run in each guest, whose address its pods reach the lab from. The control
plane and kubectl need no privilege and are far quicker unemulated, so they run in the guests' box.
"""

import http.client
import json
import ssl
import time
from pathlib import Path

from guest import SLOW_S
from lab import DNS4, wait_for

ETC = "/etc/kubernetes"
PROGRAMS = "etcd kube-apiserver kube-controller-manager kube-scheduler kubectl helm coredns"
CNI_FILE = "/etc/cni/net.d/pods.conflist"
TOKEN = "lab"
PORT = 6443
POLL_S = 0.5  # Faster polling takes the processor from the guest.
KUBECTL = ["./kubectl", "--kubeconfig=kubeconfig"]
RUNC = ["runc", "--root", "/run/containerd/runc/k8s.io"]
CONTAINERD = """version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "workload:latest"
cni.bin_dir = "/usr/lib/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runsc]
runtime_type = "io.containerd.runc.v2"
options.BinaryName = "/usr/local/bin/runsc-as-runc.sh"
"""
UNIT = """[Unit]
After=containerd.service
Wants=containerd.service
[Service]
ExecStart=/usr/local/bin/{}
Restart=always
[Install]
WantedBy=multi-user.target
"""
CNI = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [
        {
            "type": "ptp",
            "ipMasq": True,
            "ipam": {
                "type": "host-local",
                "subnet": "10.244.NODE.0/24",
                "routes": [{"dst": "0.0.0.0/0"}],
            },
        }
    ],
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "clusterDomain": "cluster.local",
    "tlsCertFile": f"{ETC}/cert.pem",
    "tlsPrivateKeyFile": f"{ETC}/key.pem",
    "localStorageCapacityIsolation": False,
}
API_SERVER = [
    "--etcd-servers=http://127.0.0.1:2379", "--allow-privileged", "--token-auth-file=tokens",
    "--tls-cert-file=cert.pem", "--tls-private-key-file=key.pem",
    "--service-account-key-file=cert.pem", "--service-account-signing-key-file=key.pem",
    "--service-account-issuer=https://cluster.example.com",
    "--service-cluster-ip-range=10.96.0.0/24", "--kubelet-preferred-address-types=InternalIP",
    # No controller here would take the taint off a new node.
    "--disable-admission-plugins=TaintNodesByCondition",
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
]  # fmt: skip
ALONE = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"]
CONTROLLERS = "--controllers=deployment,replicaset,job,serviceaccount,namespace"
SERVICE_CONTROLLERS = ",daemonset,endpointslice,garbagecollector"
CLUSTER_DNS = "10.96.0.10"
COREFILE = f"""\
.:5300 {{
    kubernetes cluster.local {{
        kubeconfig kubeconfig lab
    }}
    forward . {DNS4}
}}
"""


class Cluster:
    def __init__(self, guests, cache, images, services=False):
        """Starts it. Each image, a tar file, is known by its own name and as NAME:0.1.0. The nodes
        are node0, node1 and so on. `services` adds kube-proxy and CoreDNS."""
        self.guests, self.guest, self.box = guests, guests[0], guests[0].box
        self._log, self._servers, self._services = self.box.log_file(), [], services
        for program in PROGRAMS.split():
            dump = f"dump -p /usr/local/bin/{program} {program}"
            self.box.run(["debugfs", "-R", dump, cache / "guest/root.ext4"], check=True)
        self._configure()
        self._start("etcd", "--log-level=warn", "--unsafe-no-fsync")
        self._start("kube-apiserver", *API_SERVER)
        self.wait(self._is_ready, "the API server")
        self._start("kube-controller-manager", *ALONE, CONTROLLERS + services * SERVICE_CONTROLLERS)
        self._start("kube-scheduler", *ALONE)
        if services:
            self._serve_names()
        for joined in [self.box.spawn(self._join, number, images) for number in range(len(guests))]:
            joined.result()
        self.wait(self._has_nodes, "the nodes")

    def request(self, method, path, body=None):
        """Returns the status and the text. Much quicker than kubectl in the guest."""
        address = self.guest.gateway4
        connection = http.client.HTTPSConnection(address, PORT, timeout=SLOW_S, context=self._tls)
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        try:
            self.box.call(connection.request, method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def call(self, method, path, body=None):
        status, text = self.request(method, path, body)
        assert status < 300, f"{method} {path}: {text}"
        return text

    def get(self, path):
        return json.loads(self.call("GET", path))

    def kubectl(self, *arguments):
        return self.box.run([*KUBECTL, *arguments], check=True, timeout=SLOW_S).stdout

    def refusal(self, namespace, spec):
        """Why admission would refuse such a pod, or None."""
        path = f"/api/v1/namespaces/{namespace}/pods?dryRun=All"
        status, text = self.request("POST", path, {"metadata": {"name": "trial"}, "spec": spec})
        return None if status == 201 else json.loads(text)["message"]

    def namespace(self, name, level):
        metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": level}}
        self.call("POST", "/api/v1/namespaces", {"metadata": metadata})
        account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
        self.wait(lambda: self.request("GET", account)[0] == 200, account)
        return name

    def wait(self, probe, what):
        def diagnosis():
            control_plane = self._log.read_text()[-4000:]
            nodes = [guest.run("journalctl --lines=40").stdout for guest in self.guests]
            return "\n".join([what, control_plane, *nodes, self.kubectl("events", "-A")])

        return wait_for(lambda: probe() or time.sleep(POLL_S), diagnosis, SLOW_S)

    def pod(self, namespace, app, node=None):
        """The pod with that `app` label, once it exists."""
        path = f"/api/v1/namespaces/{namespace}/pods"
        query = f"labelSelector=app%3D{app}" + bool(node) * f"&fieldSelector=spec.nodeName%3D{node}"
        found = self.wait(lambda: self.get(f"{path}?{query}")["items"], app)
        return Pod(self, f"{path}/{found[0]['metadata']['name']}")

    def _configure(self):
        directory, address = self.box.dir, self.guest.gateway4
        self.box.run(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=cluster"
            f" -addext subjectAltName=IP:{address} -keyout key.pem -out cert.pem",
            check=True,
        )
        self._tls = ssl.create_default_context(cafile=directory / "cert.pem")
        server = {"server": f"https://{address}:{PORT}", "certificate-authority": "cert.pem"}
        client = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "users": [{"name": "lab", "user": {"token": TOKEN}}],
            "clusters": [{"name": "lab", "cluster": server}],
        }
        (directory / "kubeconfig").write_text(json.dumps(client))
        (directory / "tokens").write_text(f"{TOKEN},admin,admin,system:masters\n")

    def cni(self, number):
        """A node's CNI configuration, as its main plugin writes it."""
        return json.dumps(CNI).replace("NODE", str(number))

    def _serve_names(self):
        (self.box.dir / "Corefile").write_text(COREFILE)
        self._start("coredns", "-quiet")
        ports = [{"name": each.lower(), "protocol": each, "port": 53} for each in ("UDP", "TCP")]
        service = {"metadata": {"name": "dns"}, "spec": {"clusterIP": CLUSTER_DNS, "ports": ports}}
        self.call("POST", "/api/v1/namespaces/kube-system/services", service)
        endpoints = {
            "metadata": {"name": "dns", "labels": {"kubernetes.io/service-name": "dns"}},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [self.guest.gateway4]}],
            "ports": [port | {"port": 5300} for port in ports],
        }
        slices = "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices"
        self.call("POST", slices, endpoints)

    def _join(self, number, images):
        guest = self.guests[number]
        for name in "cert.pem", "key.pem", "kubeconfig":
            guest.write(f"{ETC}/{name}", (self.box.dir / name).read_text())
        resolver = {"clusterDNS": [CLUSTER_DNS if self._services else DNS4]}
        guest.write(f"{ETC}/kubelet.json", json.dumps(KUBELET | resolver))
        guest.write(CNI_FILE, self.cni(number))
        guest.write("/etc/containerd/config.toml", CONTAINERD)
        wrapper = Path(__file__).with_name("runsc-as-runc.sh")
        guest.put(wrapper, f"/usr/local/bin/{wrapper.name}")
        self.box.ip(f"route add 10.244.{number}.0/24 via {guest.address4}")
        self._import(guest, images)
        guest.run(f"echo {guest.address4} node{number} >>/etc/hosts", check=True)
        options = f"--kubeconfig={ETC}/kubeconfig --hostname-override=node{number}"
        units = {"kubelet": f"--config={ETC}/kubelet.json"}
        units |= {"kube-proxy": "--proxy-mode=nftables"} if self._services else {}
        for name, more in units.items():
            unit = UNIT.format(f"{name} {options} {more}")
            guest.write(f"/etc/systemd/system/{name}.service", unit)
        guest.run(["systemctl", "enable", "--now", *units], check=True)

    def _start(self, program, *arguments):
        with self._log.open("a") as log:
            self._servers.append(self.box.popen([f"./{program}", *arguments], stderr=log))

    @staticmethod
    def _import(guest, images):
        guest.run("systemctl start containerd", check=True)
        ctr = ["ctr", "--namespace=k8s.io", "images"]
        for image in images:
            guest.run([*ctr, "import", guest.put(image, "/root/image.tar")], check=True)
        for name in guest.run([*ctr, "list", "--quiet"], check=True).stdout.split():
            if name.endswith(":latest"):
                guest.run([*ctr, "tag", name, name.replace(":latest", ":0.1.0")], check=True)

    def _is_ready(self):
        assert all(server.poll() is None for server in self._servers), self._log.read_text()
        try:
            return self.request("GET", "/readyz")[0] == 200
        except OSError:
            return False

    def _has_nodes(self):
        nodes = self.get("/api/v1/nodes")["items"]
        return sum(holds(node, "Ready") for node in nodes) == len(self.guests)


def holds(resource, condition):
    conditions = resource["status"].get("conditions", [])
    return any(c["type"] == condition and c["status"] == "True" for c in conditions)


class Pod:
    def __init__(self, cluster, path):
        self.cluster, self.path = cluster, path

    def read(self):
        return self.cluster.get(self.path)

    def wait(self, condition):
        self.cluster.wait(lambda: holds(self.read(), condition), f"{self.path} to be {condition}")
        return self

    def status(self, container):
        """Empty until the kubelet has reported."""
        status = self.read()["status"]
        known = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
        return next((each for each in known if each["name"] == container), {})

    def logs(self, container):
        return self.cluster.call("GET", f"{self.path}/log?container={container}")

    def audited(self, **fields):
        """Waits for a record with these fields in postern's log."""

        def found():
            lines = self.logs("postern").splitlines()
            records = [json.loads(line) for line in lines if line.startswith("{")]
            return [record for record in records if fields.items() <= record.items()]

        return self.cluster.wait(found, f"a record with {fields}")[0]

    def runc(self, verb, container, *arguments, check=True):
        """Unlike kubectl, this works while the kubelet is stopped."""
        identity = self.status(container)["containerID"].removeprefix("containerd://")
        return self.cluster.guest.run([*RUNC, verb, identity, *arguments], check=check)

    def run(self, container, script, check=True):
        """Runs a shell line with the container's user and capabilities."""
        return self.runc("exec", container, "sh", "-c", script, check=check)

    def processes(self, container):
        """The fields of /proc/PID/status for each process, by its name."""
        ps = self.runc("ps", container, "-e").stdout
        pids = [line.split()[0] for line in ps.splitlines()[1:]]
        texts = [self.cluster.guest.run(["cat", f"/proc/{pid}/status"]).stdout for pid in pids]
        tables = [dict(line.split(":\t", 1) for line in text.splitlines()) for text in texts]
        return {table["Name"]: table for table in tables}
