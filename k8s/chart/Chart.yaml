apiVersion: v2
name: postern
description: A transparent egress firewall for the pods of AI agents, run on each node
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
