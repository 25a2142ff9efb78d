/*
 * Installs, repairs and removes the tables.
 *
 * A table is changed by replacing the rules inside it. Its hooks stay registered, so a packet in
 * flight meets the old rules or the new, and conntrack and NAT keep their entries.
 */
#include "nft/nft.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "nft/events.h"
#include "nft/host_firewall.h"
#include "nft/ruleset.h"

#include <libnftnl/common.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>

enum table_id {
    RULES,
    GUARD,
    BRIDGE_GUARD,
    NETDEV_RULES,
    NETDEV_GUARD,
    TABLE_COUNT
};

static const struct table TABLES[TABLE_COUNT] = {
    [RULES] = {NFPROTO_INET, RULES_TABLE},          [GUARD] = {NFPROTO_INET, GUARD_TABLE},
    [BRIDGE_GUARD] = {NFPROTO_BRIDGE, GUARD_TABLE}, [NETDEV_RULES] = {NFPROTO_NETDEV, RULES_TABLE},
    [NETDEV_GUARD] = {NFPROTO_NETDEV, GUARD_TABLE},
};

struct table_state {
    bool present, dormant, owned;
    uint32_t owner_port; /* of the netlink socket that owns it */
};

struct nft {
    struct mnl_socket *socket, *monitor;
    struct table_state tables[TABLE_COUNT]; /* as read_tables() last found them */
    struct old_flows old;
    uint32_t denials_per_s;
    bool guarded; /* this handle has installed the guard table */
    bool applied; /* ... and the rules table */
    bool is_inherited;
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

static int on_table(const struct nlmsghdr *message, void *context)
{
    uint32_t flags = ntohl(netlink_get_u32(message, sizeof(struct nfgenmsg), NFTA_TABLE_FLAGS));
    *(struct table_state *)context = (struct table_state){
        .present = true,
        .dormant = flags & NFT_TABLE_F_DORMANT,
        .owned = flags & NFT_TABLE_F_OWNER,
        .owner_port = ntohl(netlink_get_u32(message, sizeof(struct nfgenmsg), NFTA_TABLE_OWNER)),
    };
    return MNL_CB_OK;
}

static int read_tables(struct nft *nft)
{
    memset(nft->tables, 0, sizeof nft->tables);
    for (enum table_id id = 0; id < TABLE_COUNT; id++) {
        struct netlink_buffer buffer = {0};
        struct nlmsghdr *request =
            nftnl_nlmsg_build_hdr(buffer.bytes, NFT_MSG_GETTABLE, TABLES[id].family, 0, 0);
        mnl_attr_put_strz(request, NFTA_TABLE_NAME, TABLES[id].name);
        int result = netlink_request(nft->socket, request, on_table, &nft->tables[id]);
        if (result < 0 && result != -ENOENT)
            return result;
    }
    return 0;
}

static int read_tables_to_change(struct nft *nft)
{
    int result = read_tables(nft);
    const struct table_state *rules = &nft->tables[RULES];
    bool is_foreign = rules->owned && rules->owner_port != mnl_socket_get_portid(nft->socket);
    return result == 0 && is_foreign ? -EBUSY : result;
}

static int open_socket(struct nft *nft)
{
    int result = netlink_open(&nft->socket, NETLINK_NETFILTER, 0);
    if (result < 0)
        return result;
    /* Errors that quoted their requests would soon overflow the socket. */
    if (mnl_socket_setsockopt(nft->socket, NETLINK_CAP_ACK, &(int){1}, sizeof(int)) < 0)
        return -errno;
    return read_tables(nft);
}

int nft_open(struct nft **nft, struct buf *error)
{
    *nft = calloc(1, sizeof **nft);
    int result = *nft ? open_socket(*nft) : -ENOMEM;
    /* Without nf_tables, nfnetlink calls the request invalid; gVisor calls it unsupported. */
    if (result == -EINVAL || result == -EOPNOTSUPP || result == -EAFNOSUPPORT)
        result = -EPROTONOSUPPORT;
    if (result < 0) {
        nft_close(*nft);
        *nft = NULL;
    }
    return explain(result, "use nftables", error);
}

int nft_into_fd(struct nft *nft)
{
    int fd = netlink_into_fd(nft->socket);
    nft->socket = NULL;
    nft_close(nft);
    return fd;
}

int nft_from_fd(struct nft **nft, int fd)
{
    *nft = calloc(1, sizeof **nft);
    if (*nft && ((*nft)->socket = mnl_socket_fdopen(fd))) {
        (*nft)->applied = (*nft)->is_inherited = true;
        return 0;
    }
    close(fd);
    free(*nft);
    *nft = NULL;
    return -ENOMEM;
}

int nft_fd(const struct nft *nft)
{
    return mnl_socket_get_fd(nft->socket);
}

void nft_forget_redirects(void)
{
    struct mnl_socket *socket;
    if (netlink_open(&socket, NETLINK_NETFILTER, 0))
        return;
    struct netlink_buffer buffer;
    struct nlmsghdr *request =
        netlink_begin(&buffer, NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_DELETE, NLM_F_ACK,
                      &(struct nfgenmsg){0}, sizeof(struct nfgenmsg));
    mnl_attr_put_u32(request, CTA_MARK, htonl(REDIRECTED_MARK));
    mnl_attr_put_u32(request, CTA_MARK_MASK, htonl(~(uint32_t)(FOREIGN_MARK | MIDSTREAM_MARK)));
    (void)netlink_request(socket, request, NULL, NULL);
    netlink_close(socket);
}

void nft_close(struct nft *nft)
{
    if (!nft)
        return;
    netlink_close(nft->socket);
    netlink_close(nft->monitor);
    old_flows_free(&nft->old);
    free(nft);
}

/* Frees the batch. */
static int commit(struct nft *nft, struct batch *batch)
{
    int result = batch_commit(batch, nft->socket);
    batch_free(batch);
    return result;
}

static void delete_if_present(const struct nft *nft, struct batch *batch, enum table_id id)
{
    if (nft->tables[id].present)
        batch_delete_table(batch, &TABLES[id]);
}

/*
 * Another version, or a daemon with other selectors, leaves chains and sets that this one does not
 * write. They go in a transaction of their own, once the new chains are in force: otherwise a
 * packet could pass a new hook just before the change, and the old one just after it.
 */
static int delete_leftovers(struct nft *nft, const struct batch *written)
{
    struct batch batch;
    batch_begin(&batch, &TABLES[GUARD]);
    int result = 0;
    for (enum table_id id = GUARD; id <= BRIDGE_GUARD && result == 0; id++)
        if (nft->tables[id].present)
            result = batch_delete_undeclared(&batch, written, &TABLES[id], nft->socket, false);
    if (result == 0)
        result = batch_commit(&batch, nft->socket);
    batch_free(&batch);
    return result;
}

static int commit_guard(struct nft *nft, const struct nft_ruleset *ruleset, bool recreate)
{
    struct batch batch;
    batch_begin(&batch, &TABLES[GUARD]);
    if (recreate)
        delete_if_present(nft, &batch, GUARD);
    batch_table(&batch, &TABLES[GUARD], 0);
    ruleset_write_guard(&batch, ruleset, &nft->old);

    if (recreate || !ruleset->pattern_count)
        delete_if_present(nft, &batch, BRIDGE_GUARD);
    if (ruleset->pattern_count) {
        batch_table(&batch, &TABLES[BRIDGE_GUARD], 0);
        guests_write_bridge(&batch, ruleset);
    }
    int result = batch_commit(&batch, nft->socket);
    if (result == 0 && !recreate && !nft->guarded)
        result = delete_leftovers(nft, &batch);
    batch_free(&batch);
    return result;
}

static int install_guard(struct nft *nft, const struct nft_ruleset *ruleset, bool recreate,
                         struct buf *error)
{
    int result = read_tables_to_change(nft);
    if (result < 0)
        return explain(result, "install the rules", error);

    /*
     * The socket tables are trusted only before the first guard table, whose sets outlive a
     * restart. Later, a workload could listen on the local port of a connection to pass it off as
     * inbound.
     */
    if (!nft->tables[GUARD].present && !nft->guarded) {
        result = old_flows_read(&nft->old);
        if (result < 0) {
            buf_printf(error, "cannot list open connections in /proc: %s", strerror(-result));
            return result;
        }
    }
    result = commit_guard(nft, ruleset, recreate);
    /* Someone may have left a chain or set of the same name and another kind, or deleted one. */
    if (result < 0 && read_tables(nft) == 0)
        result = commit_guard(nft, ruleset, true);
    nft->guarded |= result == 0;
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

/* Those of the version that had the socket before. Its other chains are out of reach, or guests'.
 */
static int delete_leftover_hooks(struct nft *nft, const struct batch *written)
{
    struct batch batch;
    batch_begin(&batch, &TABLES[RULES]);
    nft->is_inherited = false;
    int result = batch_delete_undeclared(&batch, written, &TABLES[RULES], nft->socket, true);
    if (result == 0)
        result = batch_commit(&batch, nft->socket);
    batch_free(&batch);
    return result;
}

static int commit_rules(struct nft *nft, const struct nft_ruleset *ruleset)
{
    struct batch batch;
    batch_begin(&batch, &TABLES[RULES]);
    /* It can only be a copy, restored from a saved ruleset; or a gate's, whose flows go on. */
    if (!nft->applied && ruleset->flavour != NFT_GATE)
        delete_if_present(nft, &batch, RULES);
    if (ruleset->flavour == NFT_SHARED) {
        batch_table(&batch, &TABLES[RULES], NFT_TABLE_F_OWNER);
        ruleset_write_daemon(&batch, ruleset);
    } else {
        batch_table(&batch, &TABLES[RULES], 0);
        (ruleset->flavour == NFT_GATE ? ruleset_write_gate : ruleset_write_run)(&batch, ruleset);
    }
    int result = batch_commit(&batch, nft->socket);
    if (result == 0 && nft->is_inherited && ruleset->flavour == NFT_SHARED)
        result = delete_leftover_hooks(nft, &batch);
    batch_free(&batch);
    return result;
}

int nft_apply(struct nft *nft, const struct nft_ruleset *ruleset, struct buf *error)
{
    int result = ruleset->flavour == NFT_SHARED ? nft_guard(nft, ruleset, error) : 0;
    if (result < 0)
        return result;
    result = read_tables_to_change(nft);
    if (result == 0)
        result = commit_rules(nft, ruleset);
    nft->applied |= result == 0;
    nft->denials_per_s = ruleset->denials_per_s;
    /* This socket has the capability, so EPERM means that another socket owns the table. */
    return explain(result == -EPERM ? -EBUSY : result, "install the rules", error);
}

int nft_put_guest(struct nft *nft, const struct nft_sandbox *guest, struct buf *error)
{
    struct batch batch;
    batch_begin(&batch, &TABLES[RULES]);
    guests_add(&batch, guest, nft->denials_per_s);
    return explain(commit(nft, &batch), "install a guest's rules", error);
}

int nft_drop_guest(struct nft *nft, const struct nft_sandbox *guest, struct buf *error)
{
    struct batch batch;
    batch_begin(&batch, &TABLES[RULES]);
    guests_delete(&batch, guest);
    return explain(commit(nft, &batch), "remove a guest's rules", error);
}

/* As in the inet family, one table outlives the daemon, and no flush can remove the other. */
int nft_block_links(struct nft *nft, const struct nft_link *links, size_t count, struct buf *error)
{
    int result = read_tables_to_change(nft);
    if (result < 0)
        return explain(result, "close an interface", error);
    struct batch batch;
    batch_begin(&batch, &TABLES[NETDEV_GUARD]);
    delete_if_present(nft, &batch, NETDEV_RULES);
    delete_if_present(nft, &batch, NETDEV_GUARD);
    if (count) {
        batch_table(&batch, &TABLES[NETDEV_GUARD], 0);
        guests_write_netdev(&batch, links, count);
        batch_table(&batch, &TABLES[NETDEV_RULES], NFT_TABLE_F_OWNER);
        guests_write_netdev(&batch, links, count);
    }
    return explain(commit(nft, &batch), "close an interface", error);
}

int nft_remove(struct nft *nft, struct buf *error)
{
    int result = read_tables_to_change(nft);
    if (result < 0)
        return explain(result, "remove the rules", error);
    struct batch batch;
    batch_begin(&batch, &TABLES[RULES]);
    for (enum table_id id = 0; id < TABLE_COUNT; id++)
        delete_if_present(nft, &batch, id);
    result = commit(nft, &batch);
    if (result == 0)
        nft->guarded = nft->applied = false;
    return explain(result, "remove the rules", error);
}

int nft_inspect(struct nft *nft, struct nft_state *state, struct buf *error)
{
    int result = read_tables(nft);
    *state = (struct nft_state){
        .rules = nft->tables[RULES].present && !nft->tables[RULES].dormant,
        .owned = nft->tables[RULES].owned,
        .guard = nft->tables[GUARD].present && !nft->tables[GUARD].dormant,
    };
    return explain(result, "read the rules", error);
}

int nft_count_arrivals(struct nft *nft, struct nft_arrivals *arrivals, struct buf *error)
{
    return explain(host_firewall_count(nft->socket, arrivals), "read the counters", error);
}

int nft_advise_firewall(struct nft *nft, struct text_list patterns, struct buf *commands,
                        struct buf *error)
{
    return explain(host_firewall_advise(nft->socket, patterns, commands), "list the chains", error);
}

int nft_monitor_open(struct nft *nft, struct buf *error)
{
    int result = events_open_changes(&nft->monitor, mnl_socket_get_portid(nft->socket));
    return result < 0 ? explain(result, "watch the rules", error) : mnl_socket_get_fd(nft->monitor);
}

struct nft_change nft_monitor_read(struct nft *nft)
{
    return events_read_changes(nft->monitor);
}

int nft_log_open(unsigned slot, struct buf *error)
{
    /* A taken group and a missing capability are both EPERM, so rule out the second first. */
    struct nft *nft;
    int result = nft_open(&nft, error);
    if (result < 0)
        return result;
    nft_close(nft);

    result = events_open_packets((uint16_t)(LOG_GROUP + slot));
    if (result == -EPERM) {
        buf_printf(
            error,
            "another postern daemon runs in this network namespace (NFLOG group %u is taken)",
            LOG_GROUP + slot);
        return -EBUSY;
    }
    if (result < 0)
        buf_printf(error, "cannot receive the kernel's packet log: %s",
                   result == -EINVAL ? "the kernel lacks nfnetlink_log" : strerror(-result));
    return result;
}
