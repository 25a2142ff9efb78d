/*
 * One nftables transaction, built in memory. A failed allocation is remembered, and reported by
 * batch_commit().
 */
#pragma once

#include "base/buf.h"
#include "sys/netlink.h"

enum {
    CHAIN_NAME_SIZE = 32
};

/* The numbers by which nft(8) knows how to print a set's keys. The kernel only stores them. */
enum {
    TYPE_IPV4_ADDR = 7,
    TYPE_IPV6_ADDR = 8,
    TYPE_INET_SERVICE = 13,
    TYPE_IFACE_INDEX = 20,
    TYPE_CGROUPSV2 = 45,
    TYPE_BITS = 6, /* for each part of a concatenation */
};

struct table {
    uint16_t family;
    const char *name;
};

struct hook {
    const char *type; /* "filter" or "nat" */
    uint32_t number;
    int32_t priority;
    uint32_t policy;
    const char *device; /* in the netdev family */
};

struct batch {
    struct buf messages;
    size_t last_offset;          /* of the latest message */
    uint32_t count;              /* messages are numbered from 1 */
    const struct table *table;   /* where chains and sets go */
    char chain[CHAIN_NAME_SIZE]; /* where rules go */
    struct nftnl_rule *rule;     /* between batch_rule_begin() and batch_rule_end() */
    bool failed;
};

/* Each table that a batch is given must outlive it. */
void batch_begin(struct batch *batch, const struct table *table);
void batch_free(struct batch *batch);

/* Ends the transaction, and sends it unless it is empty. The kernel applies all of it or none. */
int batch_commit(struct batch *batch, struct mnl_socket *socket);

/* Adds the deletion of each chain and set, or base chain, that `declared` does not create. */
int batch_delete_undeclared(struct batch *batch, const struct batch *declared,
                            const struct table *table, struct mnl_socket *socket, bool only_hooks);

/* Creates the table, or sets the flags of the one that is there, and makes it the current one. */
void batch_table(struct batch *batch, const struct table *table, uint32_t flags);
void batch_delete_table(struct batch *batch, const struct table *table);

/* Each creates a chain or empties it, and makes it the one that rules are appended to. */
void batch_chain(struct batch *batch, const char *name);
void batch_hook(struct batch *batch, const char *name, struct hook hook);
void batch_delete_chain(struct batch *batch, const char *name);

/* Each creates a set, or a map to verdicts. One that is there keeps its elements. */
void batch_set(struct batch *batch, const char *name, uint32_t key_type, uint32_t key_size);
void batch_map(struct batch *batch, const char *name, uint32_t key_type, uint32_t key_size);

/* In a map, the element jumps to `chain`. */
void batch_element(struct batch *batch, const char *name, const void *key, uint32_t key_size,
                   const char *chain);

/* Without a key, deletes every element. */
void batch_delete_element(struct batch *batch, const char *name, const void *key,
                          uint32_t key_size);

void batch_rule_begin(struct batch *batch);
void batch_rule_end(struct batch *batch);
