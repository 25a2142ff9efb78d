# docs/cluster.md explains these.
image: postern:0.1.0
# For the pods in postern's own namespace. Filtered pods pull the image too, with their own.
imagePullSecrets: []

# A policy for each namespace whose pods are filtered, as YAML or as text (--set-file).
# NAMESPACE.NAME is for pods with the annotation postern/policy: NAME, and _NAME is for includes.
policies: {}
# `closed` cuts every filtered pod off, whatever its policy says.
mode: ""

# Each key, NAMESPACE.NAME, is a file in /run/secrets/postern for that namespace's policies.
# With none, make the Secret postern-credentials yourself.
credentials: {}
# A kubernetes.io/tls Secret with one CA for the cluster. Without it, each node makes its own.
caSecret: ""

admission:
  # Refuses pods that do not begin with `postern wait`, or that have another way out.
  validate: true
  # Adds `postern wait` and the CA's bundle to pods, where the cluster has MutatingAdmissionPolicy.
  mutate: true
  # Runtime classes with a kernel of their own, whose pods may add any capability.
  sandboxedRuntimes: [gvisor]
  # Images that `postern wait` may still have, in manifests that you change after an upgrade.
  earlierImages: []

cni:
  confDir: /etc/cni/net.d
  binDir: /opt/cni/bin
# The container runtime's, to restart pods that started before the plugin was there. "" for none.
criSocket: /run/containerd/containerd.sock
stateDir: /var/lib/postern
# On each node's own address.
metricsPort: 9400
# More options for `postern daemon`, such as --proxy.
args: []
# For the PodMonitor and the alert rules, which are made where the Prometheus operator is.
monitoringLabels: {}
# How long an uninstall gives the nodes to take the plugin out.
removalSeconds: 30

nodeSelector: {kubernetes.io/os: linux}
tolerations: [{operator: Exists}]
resources:
  requests: {cpu: 100m, memory: 64Mi}
