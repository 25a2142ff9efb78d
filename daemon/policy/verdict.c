#include "policy/verdict.h"

#include <stddef.h>

static const struct {
    const char *name, *explanation;
} reasons[REASON_COUNT] = {
    [REASON_NONE] = {NULL, ""},
    [REASON_NOT_ALLOWED] = {"not-allowed", "no rule allows it"},
    [REASON_DENIED] = {"denied", "a deny rule matches it"},
    [REASON_NO_NAME] = {"no-name", "it names no host, and no rule allows its address"},
    [REASON_MALFORMED] = {"malformed", "it is malformed or ambiguous"},
    [REASON_DESTINATION_MISMATCH] = {"destination-mismatch",
                                     "it was sent to an address that the name does not have"},
    [REASON_ADDRESS_NOT_ALLOWED] = {"address-not-allowed",
                                    "its address is not one that the rule permits"},
    [REASON_RESOLVE_FAILED] = {"resolve-failed", "the name could not be resolved"},
    [REASON_CONNECT_FAILED] = {"connect-failed", "no address accepted the connection"},
    [REASON_METHOD_NOT_ALLOWED] = {"method-not-allowed", "the method is not allowed"},
    [REASON_PATH_NOT_ALLOWED] = {"path-not-allowed", "the path is not allowed"},
    [REASON_BODY_NOT_ALLOWED] = {"body-not-allowed", "what it asks for is not allowed"},
    [REASON_SERVICE_NOT_ALLOWED] = {"service-not-allowed",
                                    "the host's credential is not for that AWS service"},
    [REASON_HOST_MISMATCH] = {"host-mismatch", "it names another host than its connection does"},
    [REASON_ECH_NOT_ALLOWED] = {"ech-not-allowed", "the rule denies Encrypted Client Hello"},
    [REASON_HANDSHAKE_FAILED] = {"handshake-failed",
                                 "the client did not complete TLS with postern"},
    [REASON_UPSTREAM_CERTIFICATE] = {"upstream-certificate",
                                     "the origin's certificate is not valid for the name"},
    [REASON_CREDENTIAL_UNAVAILABLE] = {"credential-unavailable",
                                       "the host's credential cannot be read"},
    [REASON_KEY_IN_QUERY] =
        {"key-in-query", "its URL holds a key, and only postern's credential may reach the host"},
    [REASON_RESPONSE_UNREADABLE] = {"response-unreadable",
                                    "its response cannot be searched for the host's credential"},
    [REASON_NOT_APPROVED] = {"not-approved", "it needs an approval, and did not get one"},
    [REASON_LIMIT] = {"limit", "it is over a limit"},
    [REASON_KILLED] = {"killed", "all egress is closed"},
    [REASON_AUDIT_UNAVAILABLE] = {"audit-unavailable", "the audit log cannot be written"},
    [REASON_OBSERVED] = {"observed", "no rule covers it, and the mode is observe"},
    [REASON_APPROVED] = {"approved", "no rule covers it, and a person approved it"},
};

const char *protocol_name(enum protocol protocol)
{
    static const char *const names[] = {
        [PROTOCOL_NONE] = NULL,   [PROTOCOL_TCP] = "tcp", [PROTOCOL_TLS] = "tls",
        [PROTOCOL_HTTP] = "http", [PROTOCOL_UDP] = "udp", [PROTOCOL_DNS] = "dns",
    };
    return names[protocol];
}

const char *reason_name(enum reason reason)
{
    return reasons[reason].name;
}

const char *reason_explain(enum reason reason)
{
    return reasons[reason].explanation;
}

bool reason_is_failure(enum reason reason)
{
    return reason == REASON_RESOLVE_FAILED || reason == REASON_CONNECT_FAILED ||
           reason == REASON_UPSTREAM_CERTIFICATE;
}
