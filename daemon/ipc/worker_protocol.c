#include "ipc/worker_protocol.h"

// clang-format off
const struct worker_op_type worker_ops[WORKER_OP_COUNT] = {
    [WORKER_LEDGER] = {.message = {"ledger", {{"path", JSON_STRING}, {"boot_id", JSON_STRING}}}},
    [WORKER_ADDRESSES] = {.message.op = "addresses", .overtakes = true},
    [WORKER_UPSTREAMS] = {.message.op = "upstreams", .overtakes = true},
    [WORKER_HOSTS] = {.message.op = "hosts", .overtakes = true},
    [WORKER_CA] = {.message.op = "ca"},
    [WORKER_ROOTS] = {.message.op = "roots"},
    [WORKER_CREDENTIALS] = {.message.op = "credentials"},
    [WORKER_DIAG] = {.message.op = "diag"},
    [WORKER_FINDER] = {.message.op = "finder"},
    [WORKER_PACKETS] = {.message.op = "packets"},
    [WORKER_METRICS] = {.message.op = "metrics"},
    [WORKER_LOG] = {.message.op = "log"},
    [WORKER_KILLS] = {{"kills", {{"all", JSON_TRUE}, {"ids", JSON_ARRAY}}}, .overtakes = true},
    [WORKER_FILE] = {.message.op = "file"},
    [WORKER_FORGET] = {.message = {"forget", {{"file", JSON_INTEGER}}}},

    [WORKER_ADD] = {{"add", {{"id", JSON_INTEGER}, {"ifindex", JSON_INTEGER},
                             {"denials", JSON_TRUE}, {"approval_ms", JSON_INTEGER}}},
                    .cost = COSTS_SANDBOX},
    [WORKER_POLICY] = {{"policy", {{"id", JSON_INTEGER}}}, .cost = COSTS_SANDBOX},
    [WORKER_RELAY] = {{"relay", {{"id", JSON_INTEGER}, {"redirected", JSON_TRUE}}},
                      .cost = COSTS_SANDBOX},
    [WORKER_REMOVE] = {{"remove", {{"id", JSON_INTEGER}}}, .cost = COSTS_SANDBOX},

    [WORKER_RECORD] = {{"record", {{"event", JSON_INTEGER}, {"policy", JSON_STRING},
                                   {"extra", JSON_OBJECT}}},
                       .cost = COSTS_REQUEST, .overtakes = true},
    [WORKER_STATUS] = {.message.op = "status", .cost = COSTS_REQUEST, .overtakes = true},
    [WORKER_APPROVALS] = {.message.op = "approvals", .cost = COSTS_REQUEST},
    [WORKER_DECIDE] = {{"decide", {{"approval", JSON_STRING}, {"approve", JSON_TRUE},
                                   {"actor", JSON_OBJECT}}},
                       .cost = COSTS_REQUEST},
    [WORKER_BUDGETS] = {{"budgets", {{"id", JSON_INTEGER}, {"reset", JSON_OBJECT}}},
                        .cost = COSTS_REQUEST},
    [WORKER_UPLOADS] = {.message.op = "uploads", .cost = COSTS_REQUEST},
    [WORKER_SYNC] = {.message.op = "sync"},
    [WORKER_CUT] = {.message.op = "cut"},
    [WORKER_STOP] = {.message.op = "stop"},
};
// clang-format on
