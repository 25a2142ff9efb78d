#include "worker/sandboxes.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ipc/policy_source.h"
#include "sys/log.h"
#include "worker/dns/resolver.h"
#include "worker/dns/service.h"
#include "worker/http/session.h"
#include "worker/packets.h"
#include "worker/quota/budget.h"
#include "worker/sandbox/denials.h"
#include "worker/tcp/listen.h"
#include "worker/udp.h"

static struct list sandboxes = {&sandboxes, &sandboxes};
static struct buf own_memory;
static struct addr_list own;

static void close_sandbox(struct sandbox *sandbox, struct buf *denials, bool gone)
{
    list_remove(&sandbox->link);
    udp_close(sandbox);
    tcp_close(sandbox);
    budget_close(sandbox, gone);
    dns_service_close(sandbox);
    if (sandbox->denials) {
        if (denials)
            denials_report(sandbox->denials, denials);
        denials_free(sandbox->denials);
    }
    if (sandbox->policy)
        policy_unref(sandbox->policy);
    free(sandbox);
}

static int open_services(struct sandbox *sandbox, struct message *request)
{
    size_t families = request->fd_count / 2;
    request->fd_count = families;
    int error = dns_service_open(sandbox, request->fds + families, families);
    if (error)
        return error;
    request->fd_count = 0;
    return tcp_open(sandbox, request->fds, families, &session_handler);
}

/* Sandboxes with the same source share one policy. */
static int find_policy(struct policy **policy, const char *hash, const struct buf *source)
{
    list_each (node, &sandboxes) {
        struct sandbox *other = CONTAINER_OF(node, struct sandbox, link);
        if (strcmp(other->source, hash) == 0) {
            *policy = policy_ref(other->policy);
            return 0;
        }
    }
    struct buf fault = {0};
    int error = policy_source_parse(policy, source, &fault);
    if (buf_size(&fault))
        log_msg("%s", buf_text(&fault));
    buf_free(&fault);
    return error;
}

/* Changes nothing if it fails. The caller lets go of any old policy. */
static int take_policy(struct sandbox *sandbox, const struct buf *source)
{
    char hash[SHA256_HEX_SIZE];
    struct policy *policy = NULL;
    int error = text_sha256(hash, buf_data(source), buf_size(source));
    if (!error)
        error = find_policy(&policy, hash, source);
    if (error)
        return error;
    sandbox->policy = policy;
    memcpy(sandbox->source, hash, sizeof hash);
    return 0;
}

int sandboxes_add(struct message *request)
{
    uint32_t id = (uint32_t)message_number(request, "id");
    uint32_t ifindex = (uint32_t)message_number(request, "ifindex");
    sandboxes_remove(id, false);
    struct sandbox *sandbox = calloc(1, sizeof *sandbox);
    if (!sandbox)
        return -ENOMEM;
    sandbox->id = id;
    sandbox->own = &own;
    sandbox->is_guest = ifindex != 0;
    sandbox->approval_ms = (uint64_t)message_number(request, "approval_ms");
    snprintf(sandbox->name, sizeof sandbox->name, "%s", message_text(request, "sandbox"));
    list_append(&sandboxes, &sandbox->link);

    if (message_flag(request, "denials") && !(sandbox->denials = denials_new()))
        return -ENOMEM;
    int error = take_policy(sandbox, &request->payload);
    if (error || (error = budget_open(sandbox, ifindex, tcp_expire)))
        return error;
    return open_services(sandbox, request);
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

struct sandbox *sandboxes_find(uint32_t id)
{
    list_each (node, &sandboxes) {
        struct sandbox *sandbox = CONTAINER_OF(node, struct sandbox, link);
        if (sandbox->id == id)
            return sandbox;
    }
    return NULL;
}

int sandboxes_set_policy(uint32_t id, const struct buf *source)
{
    struct sandbox *sandbox = sandboxes_find(id);
    if (!sandbox)
        return -ENOENT;
    struct policy *old = sandbox->policy;
    int error = take_policy(sandbox, source);
    if (error)
        return error;
    budget_follow(sandbox);
    tcp_recheck(sandbox);
    udp_recheck(sandbox);
    resolver_recheck(sandbox);
    policy_unref(old);
    return 0;
}

void sandboxes_remove(uint32_t id, bool gone)
{
    struct sandbox *sandbox = sandboxes_find(id);
    if (sandbox)
        close_sandbox(sandbox, NULL, gone);
}

void sandboxes_set_own(struct buf *addresses)
{
    buf_free(&own_memory);
    own_memory = *addresses;
    *addresses = (struct buf){0};
    own = (struct addr_list){(const void *)own_memory.memory,
                             buf_size(&own_memory) / sizeof(struct addr)};
}

json_t *sandboxes_connections(void)
{
    json_t *counts = json_object();
    list_each (node, &sandboxes) {
        struct sandbox *sandbox = CONTAINER_OF(node, struct sandbox, link);
        json_int_t count = (json_int_t)tcp_connection_count(sandbox);
        json_object_set_new(counts, sandbox->name, json_integer(count));
    }
    return counts;
}

json_t *sandboxes_uploads(void)
{
    struct uploads all = {0};
    list_each (node, &sandboxes)
        tcp_count_uploads(CONTAINER_OF(node, struct sandbox, link), &all);
    return json_pack("{sI sI sI}", "count", (json_int_t)all.count, "open", (json_int_t)all.open,
                     "bytes", (json_int_t)all.bytes);
}

void sandboxes_cut(void)
{
    list_each (node, &sandboxes)
        tcp_cut(CONTAINER_OF(node, struct sandbox, link));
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

void sandboxes_close(struct buf *denials)
{
    list_each (node, &sandboxes)
        close_sandbox(CONTAINER_OF(node, struct sandbox, link), denials, false);
    buf_free(&own_memory);
    own = (struct addr_list){0};
}
