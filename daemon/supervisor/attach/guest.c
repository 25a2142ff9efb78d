/*
 * The guest attachment: one sandbox for each interface that --interface matches. The rules close
 * such an interface by its name, so whatever goes wrong here leaves it closed, with a `problem`.
 */
#include <errno.h>
#include <stdlib.h>

#include "supervisor/attach/links.h"
#include "supervisor/attach/rules.h"
#include "supervisor/handover.h"
#include "supervisor/kill_switch.h"
#include "supervisor/policy_apply.h"
#include "supervisor/worker_sync.h"
#include "sys/log.h"

enum {
    TICK_MS = 1000,
    TICKS_TO_GET_AN_ADDRESS = 3,
};

static const char *const FAULTS[] = {
    [LINK_ENSLAVED] =
        "closed: it is enslaved to a bridge or the like, where it cannot be told from other ports; "
        "give it an address and a route instead, or name the bridge with --interface",
    [LINK_DIRECT] = "closed: a macvtap, macvlan, ipvtap or ipvlan sends straight to the wire, "
                    "where nothing can filter it; use a routed tap",
    [LINK_PARENT] = "closed: a macvlan or the like is stacked on it, and would take its packets "
                    "past the rules; remove that",
};
static const char BYPASSES[] =
    "NOT FILTERED: its packets go round the rules, and it could not be closed; use a routed tap";
static const char UNADDRESSED[] = "closed: the interface has no address for postern to answer at";

struct guest {
    struct sandbox_entry entry;
    struct list link;
    struct link interface;
    struct buf rules; /* see rules_differ() */
    bool addressed;
    unsigned ticks; /* without an address */
};

static struct supervisor *supervisor;
static struct list guests = {&guests, &guests};
static struct timeout tick;
static bool listing_failed, blocking_failed; /* of the interfaces; each is tried again */

static struct guest *guest_of(struct list *node)
{
    return CONTAINER_OF(node, struct guest, link);
}

int guests_check_patterns(struct text_list patterns)
{
    for (size_t i = 0; i < patterns.count; i++) {
        const char *pattern = patterns.items[i], *star = strchr(pattern, '*'), *fault = NULL;
        if (strchr(pattern, ','))
            fault = "give the option once for each interface";
        else if (strpbrk(pattern, "?[]+/: \t") || (star && star[1]))
            fault = "expected a name, or the beginning of one and a star, such as 'tap*'";
        else if (strcspn(pattern, "*") >= IF_NAMESIZE)
            fault = "an interface's name has at most 15 characters";
        else if (link_matches(pattern, "lo"))
            fault = "this would match lo; use --all for the machine's own traffic";
        if (fault) {
            log_msg("--interface %s: %s", pattern, fault);
            return -EINVAL;
        }
    }
    return 0;
}

static int apply(struct sandbox_entry *only, struct buf *cause)
{
    int error = 0;
    list_each (node, &guests) {
        struct guest *guest = guest_of(node);
        if (!error && guest->entry.listeners.count && (!only || only == &guest->entry))
            error = rules_put_guest(&guest->entry, &guest->rules, cause);
    }
    return error;
}

static void select_packets(const struct sandbox_entry *sandbox, struct nft_sandbox *rules)
{
    rules->selector = NFT_SELECT_INTERFACE;
    rules->ifindex = sandbox->ifindex;
}

static const struct attachment attachment = {.apply = apply, .select = select_packets};

static void record(const struct sandbox_entry *sandbox, const char *action)
{
    supervisor_record(
        supervisor, AUDIT_POLICY, sandbox,
        json_pack("{ss sI}", "action", action, "ifindex", (json_int_t)sandbox->ifindex));
}

static int open_guest(struct sandbox_entry *sandbox, struct buf *cause)
{
    int error =
        policies_load_named(&sandbox->policy, &supervisor->config, NULL, sandbox->name, cause);
    if (!error)
        grants_apply(supervisor, sandbox);
    if (error ||
        (sandbox->policy && (error = secrets_load(&supervisor->secrets, sandbox->policy, cause))) ||
        (!handover_claim(sandbox, NULL) &&
         (error = listeners_open_guest(&sandbox->listeners, sandbox->ifindex, 0))) ||
        (error = apply(sandbox, cause))) {
        listeners_close(&sandbox->listeners);
        policy_unref(sandbox->policy);
        policy_unref(sandbox->granted);
        sandbox->policy = sandbox->granted = NULL;
    }
    return error;
}

static void serve(struct guest *guest)
{
    struct sandbox_entry *sandbox = &guest->entry;
    if (guest->interface.fault) {
        sandbox->unfiltered = blocking_failed;
        sandbox_set_problem(sandbox, blocking_failed ? BYPASSES : FAULTS[guest->interface.fault]);
        return;
    }
    struct buf cause = {0};
    buf_append_text(&cause, "closed: ");
    size_t unexplained = buf_size(&cause);
    int error = open_guest(sandbox, &cause);
    if (error && buf_size(&cause) == unexplained)
        buf_append_text(&cause, strerror(-error));
    sandbox_set_problem(sandbox, error ? buf_text(&cause) : NULL);
    buf_free(&cause);
    if (error)
        return;
    record(sandbox, "add");
    policy_announce(supervisor, sandbox, sandbox->policy, NULL);
    worker_sync_sandbox(sandbox);
}

static int add(const struct link *link)
{
    struct guest *guest = malloc(sizeof *guest);
    if (!guest)
        return -ENOMEM;
    *guest = (struct guest){.entry = {.ifindex = link->index, .instance = link->index},
                            .interface = *link};
    list_append(&guests, &guest->link);
    sandbox_table_add(supervisor, &guest->entry, &attachment, link->name);
    kill_switch_restore(supervisor, &guest->entry);
    serve(guest);
    return 0;
}

static void dismiss(struct guest *guest)
{
    struct sandbox_entry *sandbox = &guest->entry;
    if (sandbox->listeners.count) {
        rules_drop_guest(sandbox);
        worker_sync_removal(sandbox);
        record(sandbox, "remove");
    }
    /* An interface that was only renamed, or put in a bridge, may come back. */
    if (!if_indextoname(sandbox->ifindex, (char[IF_NAMESIZE]){0}) && errno == ENXIO) {
        kill_switch_forget(supervisor, sandbox->name, sandbox->instance);
        worker_sync_retirement(supervisor, sandbox->name, sandbox->instance);
    }
    buf_free(&guest->rules);
    sandbox_table_remove(sandbox);
    list_remove(&guest->link);
    free(guest);
}

/* Zeroes the index of the link that is this guest's, so that those left over are new. */
static bool claim(struct link *links, size_t count, const struct link *own)
{
    for (struct link *link = links; link < links + count; link++) {
        if (link->index == own->index && link->fault == own->fault &&
            strcmp(link->name, own->name) == 0) {
            link->index = 0;
            return true;
        }
    }
    return false;
}

static void block_links(void)
{
    struct buf cause = {0};
    int error = rules_block_links(&cause);
    if (error && !blocking_failed)
        log_msg("warning: %s", buf_size(&cause) ? buf_text(&cause) : strerror(-error));
    blocking_failed = error != 0;
    buf_free(&cause);
}

static int reconcile(struct link *links, size_t count)
{
    bool block_again = blocking_failed;
    list_each (node, &guests) {
        if (claim(links, count, &guest_of(node)->interface))
            continue;
        block_again |= guest_of(node)->interface.fault != LINK_ROUTED;
        dismiss(guest_of(node));
    }
    for (const struct link *link = links; link < links + count; link++)
        block_again |= link->index && link->fault;
    if (block_again)
        block_links();
    for (const struct link *link = links; link < links + count; link++)
        if (link->index && add(link))
            return -ENOMEM;
    return 0;
}

static void on_links(struct machine *machine)
{
    (void)machine;
    if (supervisor->stopping)
        return;
    struct buf links = {0};
    int error = links_read(&links, supervisor->config.interfaces);
    if (!error)
        error = reconcile((void *)links.memory, buf_size(&links) / sizeof(struct link));
    if (error && !listing_failed)
        log_msg("cannot follow the interfaces, so new ones stay closed: %s", strerror(-error));
    listing_failed = error != 0;
    buf_free(&links);
}

/* `*addresses` is read once for all guests, since that takes as long as there are interfaces. */
static void check_address(struct guest *guest, struct ifaddrs **addresses)
{
    if (!*addresses && getifaddrs(addresses) < 0)
        return;
    guest->addressed = link_has_address(*addresses, guest->interface.name);
    if (guest->addressed)
        sandbox_set_problem(&guest->entry, NULL);
    else if (++guest->ticks >= TICKS_TO_GET_AN_ADDRESS)
        sandbox_set_problem(&guest->entry, UNADDRESSED);
}

static void on_tick(struct timeout *timeout)
{
    if (supervisor->stopping)
        return;
    if (listing_failed || blocking_failed)
        on_links(&supervisor->machine);
    struct ifaddrs *addresses = NULL;
    list_each (node, &guests) {
        struct guest *guest = guest_of(node);
        if (!guest->entry.listeners.count)
            serve(guest);
        else if (!guest->addressed && !guest->entry.dropped)
            check_address(guest, &addresses);
    }
    freeifaddrs(addresses);
    if (!list_empty(&guests))
        rules_check_firewall();
    timeout_start(timeout, TICK_MS, on_tick);
}

void guests_attach(struct supervisor *to)
{
    supervisor = to;
    supervisor->machine.on_links = on_links;
    timeout_start(&tick, TICK_MS, on_tick);
    block_links(); /* one that was closed at the start may have been mended since */
    on_links(&supervisor->machine);
}
