/*
 * One sandbox for each interface that --interface matches. The rules close such an interface by its
 * name, so whatever goes wrong here leaves it closed, with a `problem` that says why.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "supervisor/state.h"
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

static void record(struct supervisor *supervisor, const struct supervised *guest,
                   const char *action)
{
    keeper_record(supervisor, AUDIT_POLICY, guest,
                  json_pack("{ss sI ss*}", "action", action, "ifindex",
                            (json_int_t)guest->interface.index, "detail", guest->problem));
}

static void set_problem(struct supervisor *supervisor, struct supervised *guest, const char *text)
{
    if (guest->problem && text && strcmp(guest->problem, text) == 0)
        return;
    free(guest->problem);
    guest->problem = text ? strdup(text) : NULL;
    if (!text)
        return;
    log_msg("warning: %s is %s", guest->name, text);
    record(supervisor, guest, "problem");
}

static int open_guest(struct supervisor *supervisor, struct supervised *guest, struct buf *cause)
{
    int error = policies_load_named(&guest->policy, &supervisor->config, NULL, guest->name, cause);
    if (!error && guest->policy.parsed)
        error = secrets_load(supervisor, guest->policy.parsed, cause);
    if (!error)
        error = swap_derive(supervisor, guest, cause);
    if (!error)
        error = listeners_open_guest(&guest->listeners, guest->interface.index);
    if (!error)
        error = rules_put_guest(supervisor, guest, cause);
    if (error) {
        listeners_close(&guest->listeners);
        policies_free(&guest->policy);
        policies_free(&guest->effective);
    }
    return error;
}

static void serve(struct supervisor *supervisor, struct supervised *guest)
{
    struct link *link = &guest->interface;
    if (link->fault) {
        link->bypasses = supervisor->guests.shut_stale;
        set_problem(supervisor, guest, link->bypasses ? BYPASSES : FAULTS[link->fault]);
        return;
    }
    struct buf cause = {0};
    buf_append_text(&cause, "closed: ");
    size_t unexplained = buf_size(&cause);
    int error = open_guest(supervisor, guest, &cause);
    if (error && buf_size(&cause) == unexplained)
        buf_append_text(&cause, strerror(-error));
    set_problem(supervisor, guest, error ? buf_text(&cause) : NULL);
    buf_free(&cause);
    if (!error) {
        record(supervisor, guest, "add");
        swap_announce(supervisor, guest, guest->policy.parsed, NULL);
        briefing_send_sandbox(supervisor, guest);
    }
}

static void dismiss(struct supervisor *supervisor, struct supervised *guest)
{
    list_remove(&guest->link); /* so that a new worker is not told of it */
    if (guest->listeners.count) {
        rules_drop_guest(supervisor, guest);
        briefing_remove_sandbox(supervisor, guest);
        set_problem(supervisor, guest, NULL);
        record(supervisor, guest, "remove");
    }
    grants_drop(supervisor, guest);
    kills_forget(supervisor, guest);
    supervised_free(guest);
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

static void shut(struct supervisor *supervisor)
{
    struct buf cause = {0};
    int error = links_shut(supervisor->rules.nft, supervisor->config.interfaces, &cause);
    if (error && !supervisor->guests.shut_stale)
        log_msg("warning: %s", buf_size(&cause) ? buf_text(&cause) : strerror(-error));
    supervisor->guests.shut_stale = error != 0;
    buf_free(&cause);
}

static int reconcile(struct supervisor *supervisor, struct link *links, size_t count)
{
    bool reshut = supervisor->guests.shut_stale;
    list_each (node, &supervisor->sandboxes) {
        struct supervised *guest = CONTAINER_OF(node, struct supervised, link);
        if (guest->selector != NFT_SELECT_INTERFACE || claim(links, count, &guest->interface))
            continue;
        reshut |= guest->interface.fault != LINK_ROUTED;
        dismiss(supervisor, guest);
    }
    for (const struct link *link = links; link < links + count; link++)
        reshut |= link->index && link->fault;
    if (reshut)
        shut(supervisor);
    for (const struct link *link = links; link < links + count; link++) {
        if (!link->index)
            continue;
        struct supervised *guest = supervised_add(supervisor, link->name);
        if (!guest)
            return -ENOMEM;
        guest->selector = NFT_SELECT_INTERFACE;
        guest->interface = *link;
        kills_restore(supervisor, guest);
        serve(supervisor, guest);
    }
    return 0;
}

void guests_refresh(struct supervisor *supervisor)
{
    struct buf links = {0};
    int error = links_read(&links, supervisor->config.interfaces);
    if (!error)
        error = reconcile(supervisor, (void *)links.memory, buf_size(&links) / sizeof(struct link));
    if (error && !supervisor->guests.stale)
        log_msg("cannot follow the interfaces, so new ones stay closed: %s", strerror(-error));
    supervisor->guests.stale = error != 0;
    buf_free(&links);
}

static void check_address(struct supervisor *supervisor, struct supervised *guest)
{
    guest->addressed = link_has_address(guest->interface.name);
    if (guest->addressed)
        set_problem(supervisor, guest, NULL);
    else if (++guest->ticks >= TICKS_TO_GET_AN_ADDRESS)
        set_problem(supervisor, guest, UNADDRESSED);
}

static void on_tick(uv_timer_t *timer)
{
    struct supervisor *supervisor = CONTAINER_OF(timer, struct supervisor, guests.tick);
    if (supervisor->guests.stale || supervisor->guests.shut_stale)
        guests_refresh(supervisor);
    list_each (node, &supervisor->sandboxes) {
        struct supervised *guest = CONTAINER_OF(node, struct supervised, link);
        if (guest->selector != NFT_SELECT_INTERFACE)
            continue;
        if (!guest->listeners.count)
            serve(supervisor, guest);
        else if (!guest->addressed)
            check_address(supervisor, guest);
    }
}

void guests_start(struct supervisor *supervisor)
{
    uv_timer_init(&supervisor->loop, &supervisor->guests.tick);
    uv_timer_start(&supervisor->guests.tick, on_tick, TICK_MS, TICK_MS);
    shut(supervisor); /* one that was closed at the start may have been mended since */
    guests_refresh(supervisor);
}
