/*
 * The process that reads the workload's bytes. It starts knowing nothing, and is told the rest in
 * requests (ipc/channel.h). A reply has "error", zero or a negative errno.
 *
 *   op          request                                           reply
 *   upstreams   payload: an array of struct endpoint
 *   addresses   payload: an array of struct addr
 *   authority   payload: the CA's key and certificates, as PEM
 *   roots       payload: the system's roots, as PEM
 *   credentials payload: names and values (worker/http/credential_inject.h)
 *   record      "event", "policy", "sandbox", "extra"
 *   ledger      the file of what is spent (worker/quota/ledger.h)
 *   add         "id", "name", "instance", "denials",
 *               "approval_ms"; payload: the policy's source;
 *               the TCP and then the UDP listeners
 *   policy      "id"; payload: the new policy's source
 *   remove      "id"
 *   diag        the sock_diag socket, under `daemon`
 *   finder      the channel to the finder, under `run`
 *   packets     the NFLOG socket
 *   metrics     the listener for --metrics
 *   log         the audit log, after rotation
 *   status                                                        "connections" by sandbox name,
 *                                                                 "audit_error", "seq", "head"
 *   approvals   "sandbox" (a name, or "" for all)                 payload: a JSON array
 *   decide      "id", "approve", "actor"                          payload: a JSON object
 *   budgets     "id" (zero for all), "reset"                      payload: a JSON array
 *   stop                                                          payload: the summary of denials
 */
#pragma once

#include "sys/spawn.h"

/* The descriptors that it is started with. */
enum {
    WORKER_FD_CHANNEL,
    WORKER_FD_LOG,
    WORKER_FD_HEAD,   /* a file that holds a struct audit_head */
    WORKER_FD_MARKER, /* sys/egress.h; -1 where sockets need no mark */
    WORKER_FD_COUNT
};

/* Drops privilege, and serves until it is told to stop, or the supervisor or the marker has gone.
 */
int worker_main(const struct spawn *spawn);
