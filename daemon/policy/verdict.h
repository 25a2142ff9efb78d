/* The words of a decision, shared by the policy, the audit log and every report. */
#pragma once

#include <stdbool.h>

enum protocol {
    PROTOCOL_NONE,
    PROTOCOL_TCP, /* a stream that postern does not read */
    PROTOCOL_TLS,
    PROTOCOL_HTTP,
    PROTOCOL_UDP,
    PROTOCOL_DNS, /* a lookup, and no connection */
};

enum reason {
    REASON_NONE,
    REASON_NOT_ALLOWED,
    REASON_DENIED,
    REASON_NO_NAME,
    REASON_MALFORMED,
    REASON_DESTINATION_MISMATCH,
    REASON_ADDRESS_NOT_ALLOWED,
    REASON_RESOLVE_FAILED,
    REASON_CONNECT_FAILED,
    REASON_METHOD_NOT_ALLOWED,
    REASON_PATH_NOT_ALLOWED,
    REASON_BODY_NOT_ALLOWED,
    REASON_SERVICE_NOT_ALLOWED,
    REASON_HOST_MISMATCH,
    REASON_ECH_NOT_ALLOWED,
    REASON_HANDSHAKE_FAILED, /* the client's, with postern */
    REASON_UPSTREAM_CERTIFICATE,
    REASON_CREDENTIAL_UNAVAILABLE,
    REASON_KEY_IN_QUERY,
    REASON_RESPONSE_UNREADABLE,
    REASON_NOT_APPROVED,
    REASON_LIMIT,
    REASON_KILLED, /* the kill switch, or mode: closed */
    REASON_AUDIT_UNAVAILABLE,
    REASON_OBSERVED, /* allowed only because of mode: observe */
    REASON_APPROVED, /* allowed only because a person approved the host, under mode: ask */
    REASON_COUNT,
};

struct rule;

/* A zeroed verdict denies. */
struct verdict {
    bool allow;
    enum reason reason;
    const struct rule *rule; /* the rule that decided, if one did; the policy owns it */
};

/* The public spellings, such as "tls" and "not-allowed"; NULL for the _NONE values. */
const char *protocol_name(enum protocol protocol);
const char *reason_name(enum reason reason);

/* A clause for a person, such as "no rule allows it". */
const char *reason_explain(enum reason reason);

/* Whether the policy allowed it, and the network or the origin did not. */
bool reason_is_failure(enum reason reason);
