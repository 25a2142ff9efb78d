/*
 * The life of the tables.
 *
 * A table is changed by replacing the rules inside it. Its hooks stay registered, so a packet in
 * flight meets the old rules or the new, and conntrack and NAT keep their entries.
 */
#include "nft/nft.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <libmnl/libmnl.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>

#include "nft/channel.h"
#include "nft/guests.h"
#include "nft/monitor.h"
#include "nft/ruleset.h"

struct nft {
    struct mnl_socket *channel;
    struct old_flows old;
    uint32_t denials_per_s;
    bool guarded; /* the guard has been in place during this handle's life */
    bool applied; /* the rules table is this handle's */
};

struct tables {
    struct table_state rules, guard, bridge, shut, shut_guard;
};

static const char *cause_of(int result)
{
    switch (result) {
    case -EPERM:
        return "this needs CAP_NET_ADMIN: run as root, or give the container NET_ADMIN";
    case -EPROTONOSUPPORT:
        return "this kernel has no nftables (gVisor has none); run postern outside such a sandbox";
    case -EBUSY:
        return "another postern daemon owns the rules of this network namespace";
    case -ENOENT:
    case -EOPNOTSUPP:
        return "the kernel lacks part of nftables: postern needs Linux 5.15 or later, with nft_ct "
               "(marks and zones), nft_redir, nft_chain_nat, nft_reject_inet, nft_log and "
               "nft_limit; for --match- and --interface also nft_fib_inet, nft_socket and the "
               "bridge family";
    case -EMSGSIZE:
        return "the rules do not fit in one netlink message: use fewer udp:// and loopback rules, "
               "or raise net.core.wmem_max";
    default:
        return strerror(-result);
    }
}

static int explain(int result, const char *action, struct buf *error)
{
    if (result < 0)
        buf_printf(error, "cannot %s: %s", action, cause_of(result));
    return result;
}

static int get_tables(struct nft *nft, struct tables *tables)
{
    int result = channel_get_table(nft->channel, NFPROTO_INET, RULES_TABLE, &tables->rules);
    if (result == 0)
        result = channel_get_table(nft->channel, NFPROTO_INET, GUARD_TABLE, &tables->guard);
    if (result == 0)
        result = channel_get_table(nft->channel, NFPROTO_BRIDGE, GUARD_TABLE, &tables->bridge);
    if (result == 0)
        result = channel_get_table(nft->channel, NFPROTO_NETDEV, RULES_TABLE, &tables->shut);
    if (result == 0)
        result = channel_get_table(nft->channel, NFPROTO_NETDEV, GUARD_TABLE, &tables->shut_guard);
    return result;
}

static int get_tables_to_change(struct nft *nft, struct tables *tables)
{
    int result = get_tables(nft, tables);
    return result == 0 && tables->rules.foreign ? -EBUSY : result;
}

int nft_open(struct nft **nft, struct buf *error)
{
    struct nft *opened = calloc(1, sizeof(*opened));
    int result = opened ? channel_open(&opened->channel) : -ENOMEM;
    struct tables tables;
    if (result == 0)
        result = get_tables(opened, &tables);
    /* Without nf_tables, nfnetlink calls the request invalid; gVisor calls it unsupported. */
    if (result == -EINVAL || result == -EOPNOTSUPP || result == -EAFNOSUPPORT)
        result = -EPROTONOSUPPORT;
    if (result < 0) {
        nft_close(opened);
        opened = NULL;
    }
    *nft = opened;
    return explain(result, "use nftables", error);
}

void nft_close(struct nft *nft)
{
    if (!nft)
        return;
    if (nft->channel)
        mnl_socket_close(nft->channel);
    old_flows_free(&nft->old);
    free(nft);
}

/* Frees the batch. */
static int commit(struct nft *nft, struct batch *batch)
{
    int result = channel_commit(nft->channel, batch);
    batch_free(batch);
    return result;
}

/* Deleting a missing table is an error, so it is made first. */
static void delete_table(struct batch *batch, const struct table_state *table)
{
    if (!table->present)
        batch_table(batch, 0);
    batch_delete_table(batch);
}

static int commit_guard(struct nft *nft, const struct nft_ruleset *ruleset,
                        const struct tables *tables, bool replace)
{
    struct batch batch;
    batch_begin(&batch, GUARD_TABLE);
    if (replace)
        delete_table(&batch, &tables->guard);
    batch_table(&batch, 0);
    batch_delete_rules(&batch);
    ruleset_write_guard(&batch, ruleset, &nft->old);

    batch.family = NFPROTO_BRIDGE;
    if (tables->bridge.present && (replace || !ruleset->pattern_count))
        batch_delete_table(&batch);
    if (ruleset->pattern_count) {
        batch_table(&batch, 0);
        guests_write_bridge(&batch, ruleset);
    }
    return commit(nft, &batch);
}

static int install_guard(struct nft *nft, const struct nft_ruleset *ruleset, bool replace,
                         struct buf *error)
{
    struct tables tables;
    int result = get_tables_to_change(nft, &tables);
    if (result < 0)
        return explain(result, "install the rules", error);

    /*
     * Sockets are believed only from before the first guard, whose sets outlive a restart. Later, a
     * workload could listen on the local port of a connection to pass it off as inbound.
     */
    if (!tables.guard.present && !nft->guarded) {
        result = old_flows_read(&nft->old);
        if (result < 0) {
            buf_printf(error, "cannot list open connections in /proc: %s", strerror(-result));
            return result;
        }
    }
    result = commit_guard(nft, ruleset, &tables, replace);
    /* Someone may have left a chain or set of the same name and another kind, or deleted one. */
    if (result < 0 && get_tables(nft, &tables) == 0)
        result = commit_guard(nft, ruleset, &tables, true);
    if (result == 0)
        nft->guarded = true;
    return explain(result, "install the guard table", error);
}

int nft_guard(struct nft *nft, const struct nft_ruleset *ruleset, struct buf *error)
{
    return install_guard(nft, ruleset, false, error);
}

int nft_repair(struct nft *nft, const struct nft_ruleset *ruleset, struct buf *error)
{
    return install_guard(nft, ruleset, true, error);
}

static int commit_rules(struct nft *nft, const struct nft_ruleset *ruleset,
                        const struct table_state *table)
{
    bool shared = ruleset->flavour == NFT_SHARED;
    struct batch batch;
    batch_begin(&batch, RULES_TABLE);
    if (table->present && !nft->applied) /* a copy, restored from a saved ruleset */
        batch_delete_table(&batch);
    batch_table(&batch, shared ? NFT_TABLE_F_OWNER : 0);
    if (shared)
        ruleset_write_rules(&batch, ruleset);
    else
        private_write_rules(&batch, ruleset);
    return commit(nft, &batch);
}

int nft_apply(struct nft *nft, const struct nft_ruleset *ruleset, struct buf *error)
{
    int result = ruleset->flavour == NFT_SHARED ? nft_guard(nft, ruleset, error) : 0;
    if (result < 0)
        return result;
    struct tables tables;
    result = get_tables_to_change(nft, &tables);
    if (result == 0)
        result = commit_rules(nft, ruleset, &tables.rules);
    nft->applied |= result == 0;
    nft->denials_per_s = ruleset->denials_per_s;
    /* To a socket that has the capability, the kernel says this of another's table. */
    return explain(result == -EPERM ? -EBUSY : result, "install the rules", error);
}

int nft_put_guest(struct nft *nft, const struct nft_sandbox *guest, struct buf *error)
{
    struct batch batch;
    batch_begin(&batch, RULES_TABLE);
    guests_add(&batch, guest, nft->denials_per_s);
    return explain(commit(nft, &batch), "install a guest's rules", error);
}

int nft_drop_guest(struct nft *nft, const struct nft_sandbox *guest, struct buf *error)
{
    struct batch batch;
    batch_begin(&batch, RULES_TABLE);
    guests_delete(&batch, guest);
    return explain(commit(nft, &batch), "remove a guest's rules", error);
}

/* Leaves the batch in the netdev family. */
static void delete_netdev_tables(struct batch *batch, const struct tables *tables)
{
    batch->family = NFPROTO_NETDEV;
    batch->table = RULES_TABLE;
    if (tables->shut.present)
        batch_delete_table(batch);
    batch->table = GUARD_TABLE;
    if (tables->shut_guard.present)
        batch_delete_table(batch);
}

/* In two tables, like the other rules: one that outlives the daemon, and one that no flush takes.
 */
int nft_shut(struct nft *nft, const struct nft_link *links, size_t count, struct buf *error)
{
    struct tables tables;
    int result = get_tables_to_change(nft, &tables);
    if (result < 0 || (!count && !tables.shut.present && !tables.shut_guard.present))
        return explain(result, "close an interface", error);
    struct batch batch;
    batch_begin(&batch, GUARD_TABLE);
    delete_netdev_tables(&batch, &tables);
    for (int owned = 0; count && owned <= 1; owned++) {
        batch.table = owned ? RULES_TABLE : GUARD_TABLE;
        batch_table(&batch, owned ? NFT_TABLE_F_OWNER : 0);
        guests_write_shut(&batch, links, count);
    }
    return explain(commit(nft, &batch), "close an interface", error);
}

int nft_remove(struct nft *nft, struct buf *error)
{
    struct tables tables;
    int result = get_tables_to_change(nft, &tables);
    if (result == 0) {
        struct batch batch;
        batch_begin(&batch, RULES_TABLE);
        delete_table(&batch, &tables.rules);
        batch.table = GUARD_TABLE;
        delete_table(&batch, &tables.guard);
        batch.family = NFPROTO_BRIDGE;
        if (tables.bridge.present)
            batch_delete_table(&batch);
        delete_netdev_tables(&batch, &tables);
        result = commit(nft, &batch);
    }
    if (result == 0)
        nft->guarded = nft->applied = false;
    return explain(result, "remove the rules", error);
}

int nft_monitor_open(struct nft *nft, struct buf *error)
{
    return explain(monitor_open(mnl_socket_get_portid(nft->channel)), "watch the rules", error);
}

int nft_inspect(struct nft *nft, struct nft_state *state, struct buf *error)
{
    struct tables tables = {0};
    int result = get_tables(nft, &tables);
    *state = (struct nft_state){
        .rules = tables.rules.present && !tables.rules.dormant,
        .owned = tables.rules.owned,
        .guard = tables.guard.present && !tables.guard.dormant,
    };
    return explain(result, "read the rules", error);
}
