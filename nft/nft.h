/*
 * The kernel's side of postern: the nftables rules, described in docs/ruleset.md.
 *
 * The rules table redirects, passes and logs. Under `daemon` it dies with its handle, and the guard
 * table, which outlives it, rejects whatever the rules table did not pass.
 *
 * The caller says what the whole ruleset should be, as often as it likes. Each table changes in one
 * transaction, or not at all. Every call blocks briefly and needs CAP_NET_ADMIN over the network
 * namespace. On failure it appends the cause to `error`, as a clause for a person.
 */
#pragma once

#include "base/buf.h"
#include "base/text.h"
#include "policy/policy.h"
#include "sys/users.h"
#include "wire/mark.h"

enum {
    DENIALS_PER_S = 1000 /* rejected packets that are logged for each sandbox */
};

enum nft_flavour {
    /* `daemon`: the rules table, and a guard table that only nft_remove() takes away. */
    NFT_SHARED,
    /* `run`: a namespace with only lo. Nothing is exempt, and the rules outlive the handle. */
    NFT_PRIVATE,
    /* `daemon --pods`: a gate, with one sandbox. These outlive the handle too. */
    NFT_GATE,
};

enum nft_selector {
    NFT_SELECT_ALL, /* all that no other sandbox took, forwarded traffic too; it comes last */
    NFT_SELECT_USER,
    NFT_SELECT_CGROUP,
    NFT_SELECT_INTERFACE, /* a guest */
    NFT_SELECT_POD,
};

struct nft_uids {
    const struct uid_range *items;
    size_t count;
};

/* Cgroups are given by their numbers, which are the inodes of their directories. */
struct nft_cgroup {
    uint32_t depth;
    const uint64_t *path;  /* from below the root downwards */
    uint32_t found;        /* how much of the path exists */
    const uint64_t *known; /* the cgroups on the path, and the siblings of every level */
    size_t known_count;
};

/* As policy_address_ranges() gives them: the first match decides. The caller owns the items. */
struct nft_ranges {
    const struct address_range *items;
    size_t count;
};

/*
 * Redirected traffic arrives at 127.0.0.1 and ::1, and a guest's at its interface. Bind the
 * listeners there, without SO_REUSEPORT (or, for UDP, SO_REUSEADDR), and keep them open while the
 * rules name them, so that no other process can take their ports.
 */
struct nft_sandbox {
    uint32_t id;   /* comes back with each logged packet */
    unsigned slot; /* see nft_log_open() */
    enum nft_selector selector;
    struct nft_uids uids; /* those that NFT_SELECT_USER takes, or that NFT_SELECT_ALL leaves */
    struct nft_cgroup cgroup;
    uint32_t ifindex;
    uint16_t tcp_port;          /* gets all TCP, port 53 included */
    uint16_t dns_port;          /* gets UDP to port 53 */
    uint16_t relay_port;        /* gets allowed UDP (worker/udp.h); zero if none does */
    struct nft_ranges udp;      /* UDP that the kernel passes, or gives to `relay_port` */
    struct nft_ranges loopback; /* NFT_PRIVATE only: TCP to loopback that is redirected too */
};

struct nft_ruleset {
    enum nft_flavour flavour;
    uid_t worker_uid; /* NFT_SHARED: the owner (fsuid at creation) of the marked sockets */
    const struct nft_sandbox *sandboxes; /* no guests; the first that selects a packet has it */
    size_t sandbox_count;
    const char *const *patterns; /* the guests' interface names, which may end in a star */
    size_t pattern_count;
    uint32_t denials_per_s; /* rejected packets logged for each sandbox */
};

struct nft_state {
    bool rules; /* the rules table is in force */
    bool owned; /* ... and a live handle holds it, so a daemon is running */
    bool guard; /* the guard table is in force */
};

struct nft;

/*
 * A handle on the caller's present network namespace. Its descriptors are close-on-exec; a child
 * that does not exec must call nft_close(), or it keeps the rules alive and can change them.
 * Fails with -EPERM without NET_ADMIN, and with -EPROTONOSUPPORT where there is no nftables.
 */
int nft_open(struct nft **nft, struct buf *error);

/*
 * NFT_PRIVATE rules can be changed from outside their namespace, by the user who owns it. The first
 * frees the handle and returns its socket, and the second takes that socket.
 */
int nft_into_fd(struct nft *nft);
int nft_from_fd(struct nft **nft, int fd);

/* The socket, which owns the rules table for as long as any process has it. */
int nft_fd(const struct nft *nft);

/*
 * Makes conntrack forget the UDP flows that earlier rules redirected, to ports that are now closed.
 * A kernel without nf_conntrack_netlink keeps each until it has been idle for two minutes.
 */
void nft_forget_redirects(void);

/* Sends nothing to the kernel. Takes NULL. */
void nft_close(struct nft *nft);

/*
 * Installs or restores the guard table alone: egress is closed until nft_apply(), and again after
 * nft_close(). Only the selectors are read. Fails with -EBUSY, and changes nothing, if another
 * daemon holds the rules.
 */
int nft_guard(struct nft *nft, const struct nft_ruleset *ruleset, struct buf *error);

/* Makes the guard table anew, so that nothing that someone added to it stays. */
int nft_repair(struct nft *nft, const struct nft_ruleset *ruleset, struct buf *error);

/*
 * Makes the kernel's rules equal to `ruleset`, of which nothing is kept; NFT_SHARED begins with
 * nft_guard(). Connections to listeners that are still named carry on, and guests stay. Every call
 * on one handle names the same sandboxes and patterns.
 */
int nft_apply(struct nft *nft, const struct nft_ruleset *ruleset, struct buf *error);

/* After nft_apply(). Putting a guest that is there replaces its rules. */
int nft_put_guest(struct nft *nft, const struct nft_sandbox *guest, struct buf *error);
int nft_drop_guest(struct nft *nft, const struct nft_sandbox *guest, struct buf *error);

struct nft_link {
    const char *name;
    bool direct; /* its guest sends on it, as on a macvtap; closing that needs Linux 5.16 */
};

/* Closes just these interfaces, before a switch or a bond can take a frame, until nft_remove(). */
int nft_block_links(struct nft *nft, const struct nft_link *links, size_t count, struct buf *error);

/* Removes the tables that are there. Fails with -EBUSY while another daemon holds the rules. */
int nft_remove(struct nft *nft, struct buf *error);

int nft_inspect(struct nft *nft, struct nft_state *state, struct buf *error);

/* The packets with which guests opened flows to their listeners, since the last nft_apply(). */
struct nft_arrivals {
    int64_t passed;
    int64_t dropped_least, dropped_most; /* by another firewall's input chain */
};

int nft_count_arrivals(struct nft *nft, struct nft_arrivals *arrivals, struct buf *error);

/* Fills `commands` with a shell line that makes the other firewalls pass those packets. */
int nft_advise_firewall(struct nft *nft, struct text_list patterns, struct buf *commands,
                        struct buf *error);

/*
 * Returns the non-blocking, close-on-exec socket on which the rules of the caller's present
 * namespace report packets, for packets_open(). Reading it needs no privilege. A namespace has one
 * for each `slot`: a second fails with -EBUSY. Open it before nft_apply(), so that no report is
 * missed.
 */
int nft_log_open(unsigned slot, struct buf *error);

struct nft_change {
    bool guard; /* another process changed the guard table */
    bool lost;  /* notices were lost, so it may have changed too */
    uint32_t pid;
    char program[16]; /* as that process names itself; may be empty */
};

/*
 * Returns a descriptor that becomes readable when another process changes any table. The handle
 * owns it.
 */
int nft_monitor_open(struct nft *nft, struct buf *error);

/* Reads every notice that waits on that descriptor. */
struct nft_change nft_monitor_read(struct nft *nft);
