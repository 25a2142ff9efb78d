#include "worker/dns/loop_check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "sys/log.h"

enum {
    NONCE_SIZE = 16,
    DELAY_MS = 400,   /* a working upstream nearly always answers sooner, and so is not probed */
    TRUST_MS = 60000, /* for this long, an upstream that answered a probe gets no other */
};

static struct {
    struct map sent;
    struct endpoint looping, trusted; /* the last upstream found to be each */
    uint64_t trusted_until_ms;
    struct endpoint behind_docker;
} probes;

static bool is_docker(const struct endpoint *upstream)
{
    return addr_equal(&upstream->addr, &(struct addr){AF_INET, {127, 0, 0, 11}});
}

static void on_reply(struct dns_exchange *exchange, const struct dns_reply *reply)
{
    if (!reply)
        return;
    probes.trusted = exchange->upstream;
    probes.trusted_until_ms = loop_now_ms() + TRUST_MS;
}

static void on_logged(struct audit_wait *wait, int error)
{
    struct probe *probe = CONTAINER_OF(wait, struct probe, wait);
    int type = is_docker(&probe->record.upstream) ? SOCK_STREAM : SOCK_DGRAM;
    if (error < 0 || dns_exchange_start(&probe->exchange, &probe->record.upstream, probe->host,
                                        AF_INET, type, on_reply) < 0)
        probe_stop(probe);
}

static void on_delay_over(struct timeout *timeout)
{
    struct probe *probe = CONTAINER_OF(timeout, struct probe, delay);
    uint8_t nonce[NONCE_SIZE];
    char digits[2 * NONCE_SIZE + 1];
    arc4random_buf(nonce, sizeof nonce);
    text_hex(digits, nonce, sizeof nonce);
    /* Nobody owns a name under .example, and unlike .invalid and .test, stubs forward it. */
    snprintf(probe->host, sizeof probe->host, "%s.postern-loop.example", digits);
    if (map_insert(&probes.sent, &probe->node, probe->host, strlen(probe->host)) < 0)
        probe->host[0] = '\0';
    else if (audit_append(&probe->record) == 0)
        audit_await(&probe->wait, on_logged);
}

void probe_start(struct probe *probe, const struct audit_record *record,
                 void (*on_loop)(struct probe *probe))
{
    if (probe->on_loop || (endpoint_equal(&record->upstream, &probes.trusted) &&
                           loop_now_ms() < probes.trusted_until_ms))
        return;
    probe->on_loop = on_loop;
    probe->record = *record;
    /* The random part stays out of the log, which is no place for a secret. */
    probe->record.host = "postern-loop.example";
    probe->record.type = dns_family_type(AF_INET);
    probe->record.rule = NULL;
    probe->record.reason = REASON_NONE;
    probe->record.detail = "postern's own test for a forwarding loop";
    bool known = endpoint_equal(&record->upstream, &probes.looping);
    timeout_start(&probe->delay, known ? 0 : DELAY_MS, on_delay_over);
}

void probe_stop(struct probe *probe)
{
    timeout_stop(&probe->delay);
    audit_cancel(&probe->wait);
    dns_exchange_stop(&probe->exchange);
    if (probe->host[0])
        map_remove(&probes.sent, &probe->node);
    probe->host[0] = '\0';
    if (probes.sent.count == 0)
        map_free(&probes.sent);
}

static void on_returned(struct timeout *timeout)
{
    struct probe *probe = CONTAINER_OF(timeout, struct probe, delay);
    if (!probe_server_behind(&probe->record.upstream) &&
        !endpoint_equal(&probe->record.upstream, &probes.looping)) {
        char text[ENDPOINT_TEXT_SIZE];
        probes.looping = probe->record.upstream;
        log_msg("DNS loop: the resolver at %s forwards questions back into postern; "
                "name a server outside the sandbox with --resolver",
                endpoint_format(&probes.looping, text));
    }
    probe->on_loop(probe);
}

bool probe_returned(const char *host)
{
    struct map_node *node = map_find(&probes.sent, host, strlen(host));
    if (!node)
        return false;
    struct probe *probe = CONTAINER_OF(node, struct probe, node);
    dns_exchange_stop(&probe->exchange);
    timeout_start(&probe->delay, 0, on_returned);
    return true;
}

void probe_note_server(const char *host, const struct endpoint *server)
{
    struct map_node *node = map_find(&probes.sent, host, strlen(host));
    if (node && is_docker(&CONTAINER_OF(node, struct probe, node)->record.upstream) &&
        !addr_is_loopback(&server->addr))
        probes.behind_docker = *server;
}

const struct endpoint *probe_server_behind(const struct endpoint *upstream)
{
    return is_docker(upstream) && probes.behind_docker.port ? &probes.behind_docker : NULL;
}
