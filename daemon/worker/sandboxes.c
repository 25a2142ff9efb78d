#include "worker/sandboxes.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sys/egress.h"
#include "sys/fdpass.h"
#include "worker/dns/names.h"
#include "worker/dns/nat64.h"
#include "worker/dns/reserved.h"
#include "worker/dns/resolver.h"
#include "worker/dns/service.h"
#include "worker/http/reuse.h"
#include "worker/http/session.h"
#include "worker/packets.h"
#include "worker/quota/budget.h"
#include "worker/sandbox/denials.h"
#include "worker/sandbox/descriptors.h"
#include "worker/sandbox/recent.h"
#include "worker/tcp/ask.h"
#include "worker/tcp/listen.h"
#include "worker/udp.h"

static struct list sandboxes = {&sandboxes, &sandboxes};
static struct buf own_memory, links_memory;
static struct own_network own;
static json_t *kills; /* the bodies of the WORKER_KILLS requests that still count, in order */

static const char *host_of(const struct sandbox *sandbox, const struct addr *address)
{
    const void *cursor = NULL;
    return dns_service_next_host(sandbox, address, &cursor);
}

static const struct sandbox_names names = {host_of, reserved_contains, names_search_domain};

static void close_sandbox(struct sandbox *sandbox, struct message *summary)
{
    packets_close(sandbox);
    list_remove(&sandbox->link);
    descriptors_count_sandbox(-1);
    udp_close(sandbox);
    tcp_close(sandbox);
    reuse_forget(sandbox);
    dns_service_close(sandbox);
    budget_close(sandbox);
    if (sandbox->denials && summary) {
        json_t *refused = json_array();
        denials_report(sandbox, &summary->payload, refused);
        json_object_set_new(summary->body, "refused", refused);
        json_object_set_new(summary->body, "denied", json_boolean(denials_any(sandbox)));
    }
    ask_close(sandbox, sandbox->denials && summary ? &summary->payload : NULL);
    denials_free(sandbox->denials);
    recent_free(sandbox->recent);
    egress_free(sandbox->egress);
    json_decref(sandbox->search);
    share_close(&sandbox->share);
    policy_unref(sandbox->compiled);
    free(sandbox);
}

static int open_gate(struct sandbox *sandbox, struct message *request)
{
    int error = packets_open(sandbox, request->fds[--request->fd_count], sandboxes_find);
    if (error)
        return error;
    sandbox->egress = egress_new(request->fds[--request->fd_count]);
    return sandbox->egress ? 0 : -ENOMEM;
}

static int open_services(struct sandbox *sandbox, struct message *request)
{
    int answers = message_flag(request, "answers") ? request->fds[--request->fd_count] : -1;
    int error = message_flag(request, "gate") ? open_gate(sandbox, request) : 0;
    size_t families = request->fd_count / 2;
    if (!error) {
        request->fd_count = families;
        error = dns_service_open(sandbox, request->fds + families, families);
    }
    if (error) {
        fdpass_close(&answers, 1);
        return error;
    }
    if (answers >= 0)
        dns_service_keep_answers(sandbox, answers);
    request->fd_count = 0;
    return tcp_open(sandbox, request->fds, families, &session_handler);
}

static bool is_killed(const struct sandbox *sandbox)
{
    size_t i, j;
    const json_t *kill, *id;
    json_array_foreach (kills, i, kill) {
        if (json_is_true(json_object_get(kill, "all")))
            return true;
        json_array_foreach (json_object_get(kill, "ids"), j, id)
            if (json_integer_value(id) == sandbox->id)
                return true;
    }
    return false;
}

/* A kill ends only for policies that were sent after its end. An earlier one may be outdated. */
static void take_policy(struct sandbox *sandbox, struct policy *policy, json_int_t seq)
{
    while (json_array_size(kills) > 1 &&
           json_integer_value(json_object_get(json_array_get(kills, 1), "seq")) < seq)
        json_array_remove(kills, 0);
    sandbox->compiled = policy;
    sandbox->policy = is_killed(sandbox) ? policy_closed(policy) : policy;
}

int sandboxes_add(struct message *request, struct policy *policy)
{
    uint32_t id = (uint32_t)message_number(request, "id");
    sandboxes_remove(id);
    struct sandbox *sandbox = calloc(1, sizeof *sandbox);
    if (!sandbox) {
        policy_unref(policy);
        return -ENOMEM;
    }
    sandbox->id = id;
    list_init(&sandbox->questions);
    take_policy(sandbox, policy, message_number(request, "seq"));
    sandbox->own = &own;
    sandbox->names = &names;
    sandbox->is_guest = message_flag(request, "guest");
    sandbox->search = json_incref(json_object_get(request->body, "search"));
    sandbox->approval_ms = (uint64_t)message_number(request, "approval_ms");
    snprintf(sandbox->name, sizeof sandbox->name, "%s", message_text(request, "sandbox"));
    sandbox->has_neighbours = sandbox->log_share.applies = message_flag(request, "neighbours");
    list_append(&sandboxes, &sandbox->link);
    descriptors_count_sandbox(1);

    if (message_flag(request, "denials") &&
        !(sandbox->denials = denials_new(message_text(request, "hostname"))))
        return -ENOMEM;
    int error = budget_open(sandbox, (uint32_t)message_number(request, "instance"), tcp_expire);
    return error ? error : open_services(sandbox, request);
}

int sandboxes_open_relay(struct message *request)
{
    struct sandbox *sandbox = sandboxes_find((uint32_t)message_number(request, "id"));
    if (!sandbox)
        return -ENOENT;
    if (sandbox->udp)
        return 0;
    size_t families = request->fd_count / 2;
    request->fd_count = 0;
    return udp_open(sandbox, request->fds, families,
                    message_flag(request, "redirected") ? packets_read_now : NULL);
}

struct sandbox *sandboxes_next(const struct sandbox *sandbox)
{
    struct list *node = sandbox ? sandbox->link.next : sandboxes.next;
    return node == &sandboxes ? NULL : CONTAINER_OF(node, struct sandbox, link);
}

struct sandbox *sandboxes_find(uint32_t id)
{
    list_each (node, &sandboxes) {
        struct sandbox *sandbox = CONTAINER_OF(node, struct sandbox, link);
        if (sandbox->id == id)
            return sandbox;
    }
    return NULL;
}

static void recheck(struct sandbox *sandbox)
{
    budget_follow(sandbox);
    tcp_recheck(sandbox);
    reuse_forget(sandbox);
    ask_recheck(sandbox);
    udp_recheck(sandbox);
    resolver_recheck(sandbox);
}

int sandboxes_set_policy(struct message *request, struct policy *policy)
{
    struct sandbox *sandbox = sandboxes_find((uint32_t)message_number(request, "id"));
    if (!sandbox) {
        policy_unref(policy);
        return -ENOENT;
    }
    struct policy *old = sandbox->compiled;
    take_policy(sandbox, policy, message_number(request, "seq"));
    recheck(sandbox);
    policy_unref(old);
    return 0;
}

/* This request overtakes others, so it only closes. */
int sandboxes_set_kills(const struct message *request)
{
    if ((!kills && !(kills = json_array())) || json_array_append(kills, request->body))
        return -ENOMEM;
    for (struct sandbox *sandbox = NULL; (sandbox = sandboxes_next(sandbox));) {
        if (sandbox->policy == sandbox->compiled && is_killed(sandbox)) {
            sandbox->policy = policy_closed(sandbox->compiled);
            recheck(sandbox);
        }
    }
    return 0;
}

void sandboxes_remove(uint32_t id)
{
    struct sandbox *sandbox = sandboxes_find(id);
    if (sandbox)
        close_sandbox(sandbox, NULL);
}

void sandboxes_set_own(struct buf *addresses)
{
    buf_free(&own_memory);
    own_memory = *addresses;
    *addresses = (struct buf){0};
    own.addresses = (struct addr_list){(const void *)own_memory.memory,
                                       buf_size(&own_memory) / sizeof(struct addr)};
    nat64_set_network(&own.nat64);
}

void sandboxes_set_links(struct buf *links)
{
    buf_free(&links_memory);
    links_memory = *links;
    *links = (struct buf){0};
    own.links = (struct cidr_list){(const void *)links_memory.memory,
                                   buf_size(&links_memory) / sizeof(struct cidr)};
}

json_t *sandboxes_uploads(void)
{
    struct uploads all = {0};
    list_each (node, &sandboxes)
        tcp_count_uploads(CONTAINER_OF(node, struct sandbox, link), &all);
    return json_pack("{sI sI sI}", "count", (json_int_t)all.count, "open", (json_int_t)all.open,
                     "bytes", (json_int_t)all.bytes);
}

/* The next worker learns of relayed UDP flows from the kernel's repeated reports. */
void sandboxes_drain(void)
{
    list_each (node, &sandboxes) {
        struct sandbox *sandbox = CONTAINER_OF(node, struct sandbox, link);
        packets_close(sandbox);
        udp_close(sandbox);
        tcp_stop_listening(sandbox);
        dns_service_stop_listening(sandbox);
    }
}

void sandboxes_cut(void)
{
    list_each (node, &sandboxes) {
        tcp_cut(CONTAINER_OF(node, struct sandbox, link));
        reuse_forget(CONTAINER_OF(node, struct sandbox, link));
    }
}

int sandboxes_budgets(uint32_t id, bool reset, json_t *list)
{
    int error = 0;
    list_each (node, &sandboxes) {
        struct sandbox *sandbox = CONTAINER_OF(node, struct sandbox, link);
        if (id && sandbox->id != id)
            continue;
        if (reset && !error)
            error = budget_reset(sandbox);
        budget_describe(sandbox, list);
    }
    return error;
}

void sandboxes_close(struct message *summary)
{
    list_each (node, &sandboxes)
        close_sandbox(CONTAINER_OF(node, struct sandbox, link), summary);
    buf_free(&own_memory);
    buf_free(&links_memory);
    own = (struct own_network){0};
    json_decref(kills);
}
