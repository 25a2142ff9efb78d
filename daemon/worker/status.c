/* The reply to WORKER_STATUS, by which the supervisor also knows that a worker lives. */
#include <errno.h>

#include "sys/egress.h"
#include "worker/owner/attribution.h"
#include "worker/sandbox/descriptors.h"
#include "worker/sandboxes.h"
#include "worker/tcp/listen.h"
#include "worker/tcp/memory_account.h"
#include "worker/worker.h"

int status_describe(struct message *reply)
{
    json_t *connections = json_object();
    bool is_idle = true;
    for (const struct sandbox *sandbox = NULL; (sandbox = sandboxes_next(sandbox));) {
        json_object_set_new(connections, sandbox->name,
                            json_integer((json_int_t)tcp_connection_count(sandbox)));
        is_idle &= sandbox->socket_count == 0;
    }
    audit_take_totals(&reply->payload);
    json_t *body = json_pack("{so sb sI sI si sb sb sb}", "connections", connections, "idle",
                             is_idle, "capacity", (json_int_t)descriptors_capacity(), "held_bytes",
                             (json_int_t)memory_account_total(), "audit_error", audit_health(),
                             "audit_blocked", audit_is_blocked(), "marker_stalled",
                             egress_has_stalled(), "finder_stalled", attribution_has_stalled());
    return json_object_update_new(reply->body, body) ? -ENOMEM : 0;
}
