/*
 * What the supervisor asks of a worker, which starts knowing nothing. Each request has a "seq",
 * and gets one reply with that "seq" and an "error": zero or a negative errno. The supervisor does
 * not wait for one reply before it sends the next request.
 *
 * Requests are served in order, and one that takes time holds up those behind it. Those that
 * are marked `overtakes` keep their order only among themselves.
 */
#pragma once

#include "ipc/message.h"

enum {
    WORKERS_MAX = 64,
    HELPER_STALL_MS = 5000,
    SANDBOX_NAME_SIZE = 320 /* a pod's is NAMESPACE/POD, of up to 63 and 253 bytes */
};

/* The descriptors that a worker is started with. Its one argument is its slot's number. */
enum {
    WORKER_FD_CHANNEL,
    WORKER_FD_LOG,
    WORKER_FD_HEAD,   /* a file that holds a struct audit_chain */
    WORKER_FD_MARKER, /* sys/egress.h; -1 where sockets need no mark */
    WORKER_FD_COUNT
};

enum worker_op {
    WORKER_LEDGER,         /* descriptor: the file of what is spent */
    WORKER_ADDRESSES,      /* payload: this machine's, as struct addr */
    WORKER_LINKS,          /* payload: the prefixes on its links, as struct cidr */
    WORKER_UPSTREAMS,      /* payload: the DNS servers and search list, as struct resolv_conf */
    WORKER_HOSTS,          /* payload: the hosts file */
    WORKER_PROXY,          /* payload: a struct proxy_settings; sent once, if there is a proxy */
    WORKER_CA,             /* payload: the CA's key and certificates, as PEM */
    WORKER_CA_CERTIFICATE, /* payload: what workloads are to trust, as PEM */
    WORKER_ROOTS,          /* payload: the system's roots, as PEM */
    WORKER_CREDENTIALS,    /* payload: names (ipc/credential.h) and values, as a list of fields */
    WORKER_DIAG,           /* descriptor: a sock_diag socket */
    WORKER_FINDER,         /* descriptor: the channel to the finder */
    WORKER_PACKETS,        /* descriptor: the NFLOG socket */
    WORKER_MARKER,         /* descriptor: the channel to a new marker */
    WORKER_LOG,            /* descriptor: the audit log, after a rotation */
    WORKER_SPOOL,          /* descriptor: a file with no name, for the bodies of held requests */
    WORKER_KILLS,          /* every kill; one that has ended holds until the next WORKER_POLICY */
    WORKER_FILE,           /* payload: a policy file (ipc/policy_source.h) */
    WORKER_FORGET,         /* no later request names that "file" */
    /* payload: the policy's source; descriptors: TCP and UDP listeners, any gate and its NFLOG,
     * and any file for its DNS answers */
    WORKER_ADD,
    WORKER_POLICY, /* payload: the new policy's source */
    WORKER_RELAY,  /* descriptors: those that relay UDP (sys/listeners.h) */
    WORKER_REMOVE,
    WORKER_DRAIN, /* leaves new traffic to the next worker, and goes on with what it has; may repeat
                   */
    WORKER_RETIRE,    /* that "instance" of a removed "sandbox" will not be back */
    WORKER_RECORD,    /* replied to once it is written */
    WORKER_STATUS,    /* reply: see worker/status.c */
    WORKER_NAT64,     /* reply's payload: the prefixes, as struct cidr; -EAGAIN while it asks */
    WORKER_APPROVALS, /* reply's payload: a JSON array */
    WORKER_DECIDE,    /* reply's payload: a JSON object */
    WORKER_BUDGETS,   /* resets them, after logging `reset`; reply's payload: a JSON array */
    WORKER_UPLOADS,   /* reply: "count", "open", "bytes" (worker/tcp/listen.h) */
    WORKER_SYNC,      /* the reply means that all earlier requests are in force */
    WORKER_CUT,       /* resets every connection */
    WORKER_STOP,      /* replied to once the log is complete; "refused" ports, and a summary */
    WORKER_OP_COUNT
};

/* What is given up when a request fails, so that nothing is judged by a stale state. */
enum worker_cost {
    COSTS_WORKER,  /* it exits without a reply, since every sandbox depends on the request */
    COSTS_SANDBOX, /* it drops the sandbox with that "id", until that is added again */
    COSTS_REQUEST,
};

struct worker_op_type {
    struct message_type message;
    enum worker_cost cost;
    bool overtakes;
};

extern const struct worker_op_type worker_ops[WORKER_OP_COUNT];
