/* The packet marks on which the rules and postern's sockets agree. */
#pragma once

enum {
    /*
     * The SO_MARK of the worker's outbound sockets. One bit, clear of kube-proxy's (0xc000),
     * Cilium's magic (0xf00), the CNI port mapper's (0x2000), Calico's and Tailscale's
     * (0xffff0000).
     */
    NFT_WORKER_MARK = 0x1000,

    /* Under `run`, the SO_MARK of the raw sockets through which replies to relayed UDP come in. */
    NFT_REPLY_MARK = 0x2000,

    /* In a gate, on a packet for which the pod's address leads to the pod (sys/gate.h). */
    NFT_POD_MARK = 0x4000,
};
