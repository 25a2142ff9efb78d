#include "nft/batch.h"

#include <errno.h>
#include <limits.h>
#include <netinet/in.h>

#include <libnftnl/chain.h>
#include <libnftnl/common.h>
#include <libnftnl/rule.h>
#include <libnftnl/set.h>
#include <libnftnl/table.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

/* libnftnl writes without a bound. Our longest rule takes under 1 KiB. */
#define MESSAGE_ROOM (4 * KIB)

static char *reserve(struct batch *batch)
{
    char *room = (char *)buf_reserve(&batch->messages, MESSAGE_ROOM);
    return room ? memset(room, 0, MESSAGE_ROOM) : NULL;
}

/* `built` says whether the object that the message will carry could be allocated. */
static struct nlmsghdr *message_begin(struct batch *batch, bool built, uint16_t type,
                                      uint16_t flags)
{
    char *room = built ? reserve(batch) : NULL;
    if (!room) {
        batch->failed = true;
        return NULL;
    }
    batch->last_offset = buf_size(&batch->messages);
    return nftnl_nlmsg_build_hdr(room, type, batch->table->family, flags, ++batch->count);
}

static void message_end(struct batch *batch, const struct nlmsghdr *message)
{
    buf_commit(&batch->messages, MNL_ALIGN(message->nlmsg_len));
}

void batch_begin(struct batch *batch, const struct table *table)
{
    *batch = (struct batch){.table = table};
    char *room = reserve(batch);
    if (room)
        message_end(batch, nftnl_batch_begin(room, 0));
}

void batch_free(struct batch *batch)
{
    buf_free(&batch->messages);
}

int batch_commit(struct batch *batch, struct mnl_socket *socket)
{
    char *room = reserve(batch);
    if (!room || batch->failed)
        return -ENOMEM;
    if (batch->count == 0)
        return 0;
    message_end(batch, nftnl_batch_end(room, batch->count + 1));
    /* Every failure is reported. To acknowledge every success too would overflow the socket. */
    struct nlmsghdr *last = (void *)(batch->messages.memory + batch->last_offset);
    last->nlmsg_flags |= NLM_F_ACK;

    /* A transaction is one datagram. Only the machine's own root may pass net.core.wmem_max. */
    size_t size = buf_size(&batch->messages);
    int fd = mnl_socket_get_fd(socket), wanted = size < INT_MAX / 2 ? (int)size : INT_MAX / 2;
    if (setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &wanted, sizeof wanted) < 0)
        (void)setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &wanted, sizeof wanted);
    return netlink_send(socket, buf_data(&batch->messages), size, NULL, NULL);
}

static void put_table(struct batch *batch, uint16_t type, const struct table *which, uint32_t flags)
{
    batch->table = which;
    struct nftnl_table *table = nftnl_table_alloc();
    bool built = table && nftnl_table_set_str(table, NFTNL_TABLE_NAME, which->name) == 0;
    struct nlmsghdr *message = message_begin(batch, built, type, 0);
    if (message) {
        nftnl_table_set_u32(table, NFTNL_TABLE_FLAGS, flags);
        nftnl_table_nlmsg_build_payload(message, table);
        message_end(batch, message);
    }
    if (table)
        nftnl_table_free(table);
}

void batch_table(struct batch *batch, const struct table *table, uint32_t flags)
{
    put_table(batch, NFT_MSG_NEWTABLE, table, flags);
}

void batch_delete_table(struct batch *batch, const struct table *table)
{
    put_table(batch, NFT_MSG_DELTABLE, table, 0);
}

void batch_rule_begin(struct batch *batch)
{
    batch->rule = nftnl_rule_alloc();
}

static void put_rule(struct batch *batch, uint16_t type, uint16_t flags, const char *chain)
{
    struct nftnl_rule *rule = batch->rule;
    bool built = rule && nftnl_rule_set_str(rule, NFTNL_RULE_TABLE, batch->table->name) == 0 &&
                 nftnl_rule_set_str(rule, NFTNL_RULE_CHAIN, chain) == 0;
    struct nlmsghdr *message = message_begin(batch, built, type, flags);
    if (message) {
        nftnl_rule_nlmsg_build_payload(message, rule);
        message_end(batch, message);
    }
    if (rule)
        nftnl_rule_free(rule);
    batch->rule = NULL;
}

void batch_rule_end(struct batch *batch)
{
    put_rule(batch, NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND, batch->chain);
}

static void flush_chain(struct batch *batch, const char *name)
{
    batch_rule_begin(batch);
    put_rule(batch, NFT_MSG_DELRULE, 0, name);
}

static bool describe_chain(struct nftnl_chain *chain, const char *table, const char *name,
                           const struct hook *hook)
{
    if (nftnl_chain_set_str(chain, NFTNL_CHAIN_TABLE, table) < 0 ||
        nftnl_chain_set_str(chain, NFTNL_CHAIN_NAME, name) < 0)
        return false;
    if (!hook)
        return true;
    nftnl_chain_set_u32(chain, NFTNL_CHAIN_HOOKNUM, hook->number);
    nftnl_chain_set_s32(chain, NFTNL_CHAIN_PRIO, hook->priority);
    nftnl_chain_set_u32(chain, NFTNL_CHAIN_POLICY, hook->policy);
    if (hook->device && nftnl_chain_set_str(chain, NFTNL_CHAIN_DEV, hook->device) < 0)
        return false;
    return nftnl_chain_set_str(chain, NFTNL_CHAIN_TYPE, hook->type) == 0;
}

static void put_chain(struct batch *batch, uint16_t type, uint16_t flags, const char *name,
                      const struct hook *hook)
{
    struct nftnl_chain *chain = nftnl_chain_alloc();
    bool built = chain && describe_chain(chain, batch->table->name, name, hook);
    struct nlmsghdr *message = message_begin(batch, built, type, flags);
    if (message) {
        nftnl_chain_nlmsg_build_payload(message, chain);
        message_end(batch, message);
    }
    if (chain)
        nftnl_chain_free(chain);
}

static void begin_chain(struct batch *batch, const char *name, const struct hook *hook)
{
    put_chain(batch, NFT_MSG_NEWCHAIN, NLM_F_CREATE, name, hook);
    flush_chain(batch, name);
    (void)snprintf(batch->chain, sizeof batch->chain, "%s", name);
}

void batch_chain(struct batch *batch, const char *name)
{
    begin_chain(batch, name, NULL);
}

void batch_hook(struct batch *batch, const char *name, struct hook hook)
{
    begin_chain(batch, name, &hook);
}

void batch_delete_chain(struct batch *batch, const char *name)
{
    put_chain(batch, NFT_MSG_DELCHAIN, 0, name, NULL);
}

/* Returns NULL without memory. */
static struct nftnl_set *new_set(const struct batch *batch, const char *name)
{
    struct nftnl_set *set = nftnl_set_alloc();
    if (!set || (nftnl_set_set_str(set, NFTNL_SET_TABLE, batch->table->name) == 0 &&
                 nftnl_set_set_str(set, NFTNL_SET_NAME, name) == 0))
        return set;
    nftnl_set_free(set);
    return NULL;
}

/* Takes `set`. `build` writes either the set itself or its elements. */
static void put_set(struct batch *batch, uint16_t type, uint16_t flags, struct nftnl_set *set,
                    void (*build)(struct nlmsghdr *message, struct nftnl_set *set))
{
    struct nlmsghdr *message = message_begin(batch, set != NULL, type, flags);
    if (message) {
        build(message, set);
        message_end(batch, message);
    }
    if (set)
        nftnl_set_free(set);
}

static void declare_set(struct batch *batch, const char *name, uint32_t key_type, uint32_t key_size,
                        bool is_map)
{
    struct nftnl_set *set = new_set(batch, name);
    if (set) {
        nftnl_set_set_u32(set, NFTNL_SET_ID, batch->count);
        nftnl_set_set_u32(set, NFTNL_SET_KEY_TYPE, key_type);
        nftnl_set_set_u32(set, NFTNL_SET_KEY_LEN, key_size);
    }
    if (set && is_map) {
        nftnl_set_set_u32(set, NFTNL_SET_FLAGS, NFT_SET_MAP);
        nftnl_set_set_u32(set, NFTNL_SET_DATA_TYPE, NFT_DATA_VERDICT);
    }
    put_set(batch, NFT_MSG_NEWSET, NLM_F_CREATE, set, nftnl_set_nlmsg_build_payload);
}

void batch_set(struct batch *batch, const char *name, uint32_t key_type, uint32_t key_size)
{
    declare_set(batch, name, key_type, key_size, false);
}

void batch_map(struct batch *batch, const char *name, uint32_t key_type, uint32_t key_size)
{
    declare_set(batch, name, key_type, key_size, true);
}

static void delete_set(struct batch *batch, const char *name)
{
    put_set(batch, NFT_MSG_DELSET, 0, new_set(batch, name), nftnl_set_nlmsg_build_payload);
}

static bool add_element(struct nftnl_set *set, const void *key, uint32_t key_size,
                        const char *chain)
{
    struct nftnl_set_elem *element = set ? nftnl_set_elem_alloc() : NULL;
    if (!element)
        return false;
    nftnl_set_elem_add(set, element);
    if (chain)
        nftnl_set_elem_set_u32(element, NFTNL_SET_ELEM_VERDICT, (uint32_t)NFT_JUMP);
    return nftnl_set_elem_set(element, NFTNL_SET_ELEM_KEY, key, key_size) == 0 &&
           (!chain || nftnl_set_elem_set_str(element, NFTNL_SET_ELEM_CHAIN, chain) == 0);
}

void batch_element(struct batch *batch, const char *name, const void *key, uint32_t key_size,
                   const char *chain)
{
    struct nftnl_set *set = new_set(batch, name);
    batch->failed |= !add_element(set, key, key_size, chain);
    put_set(batch, NFT_MSG_NEWSETELEM, NLM_F_CREATE, set, nftnl_set_elems_nlmsg_build_payload);
}

void batch_delete_element(struct batch *batch, const char *name, const void *key, uint32_t key_size)
{
    struct nftnl_set *set = new_set(batch, name);
    batch->failed |= key && !add_element(set, key, key_size, NULL);
    put_set(batch, NFT_MSG_DELSETELEM, 0, set, nftnl_set_elems_nlmsg_build_payload);
}

/* A chain or a set. It has no padding, so it compares as bytes. */
struct object {
    uint8_t type, family;
    bool is_hook;
    char table[NFT_NAME_MAXLEN], name[NFT_NAME_MAXLEN];
};

/* The message that creates an object has the same form as the one that lists it in a dump. */
static int on_object(const struct nlmsghdr *message, void *objects)
{
    const struct nfgenmsg *header = mnl_nlmsg_get_payload(message);
    struct object object = {.type = NFNL_MSG_TYPE(message->nlmsg_type),
                            .family = header->nfgen_family};
    if (object.type != NFT_MSG_NEWCHAIN && object.type != NFT_MSG_NEWSET)
        return MNL_CB_OK;
    bool is_set = object.type == NFT_MSG_NEWSET;
    object.is_hook = !is_set && *netlink_get_text(message, sizeof *header, NFTA_CHAIN_TYPE);
    (void)snprintf(
        object.table, sizeof object.table, "%s",
        netlink_get_text(message, sizeof *header, is_set ? NFTA_SET_TABLE : NFTA_CHAIN_TABLE));
    (void)snprintf(
        object.name, sizeof object.name, "%s",
        netlink_get_text(message, sizeof *header, is_set ? NFTA_SET_NAME : NFTA_CHAIN_NAME));
    buf_append(objects, &object, sizeof object);
    return MNL_CB_OK;
}

static bool has_object(const struct buf *objects, const struct object *object)
{
    for (size_t at = 0; at < buf_size(objects); at += sizeof *object)
        if (memcmp(buf_data(objects) + at, object, sizeof *object) == 0)
            return true;
    return false;
}

int batch_delete_undeclared(struct batch *batch, const struct batch *declared,
                            const struct table *table, struct mnl_socket *socket, bool only_hooks)
{
    /* The kernel deletes only what nothing refers to. Rules refer to both, and maps to chains. */
    static const struct {
        uint16_t dump;
        void (*apply)(struct batch *batch, const char *name);
    } steps[] = {{NFT_MSG_GETCHAIN, flush_chain},
                 {NFT_MSG_GETSET, delete_set},
                 {NFT_MSG_GETCHAIN, batch_delete_chain}};

    struct buf wanted = {0}, present = {0};
    mnl_cb_run(buf_data(&declared->messages), buf_size(&declared->messages), 0, 0, on_object,
               &wanted);
    int error = wanted.failed ? -ENOMEM : 0;
    batch->table = table;
    for (size_t i = 0; i < COUNT_OF(steps) && !error; i++) {
        struct netlink_buffer buffer = {0};
        error = netlink_dump(
            socket,
            nftnl_nlmsg_build_hdr(buffer.bytes, steps[i].dump, table->family, NLM_F_DUMP, 0),
            on_object, &present);
        const struct object *objects = (const void *)buf_data(&present);
        for (size_t j = 0; j < buf_size(&present) / sizeof *objects; j++)
            if (strcmp(objects[j].table, table->name) == 0 && (objects[j].is_hook || !only_hooks) &&
                !has_object(&wanted, &objects[j]))
                steps[i].apply(batch, objects[j].name);
    }
    buf_free(&wanted);
    buf_free(&present);
    return error;
}
