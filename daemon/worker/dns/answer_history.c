#include "worker/dns/answer_history.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/macros.h"
#include "wire/name.h"

/* The pairs that share an address, oldest first. It lives while it has one. */
struct group {
    struct map_node node;
    struct list pairs;
    struct addr address;
};

struct pair {
    struct map_node node;
    struct list use_link, group_link;
    struct group *group;
    uint64_t number; /* of its record in the file; zero for none */
    char key[];      /* the address, and then the host with its NUL */
};

enum {
    KEY_MAX = sizeof(struct addr) + NAME_SIZE,
    RECORDS_MAX = 1024
};

/* The file is a ring: record N is at place N modulo RECORDS_MAX. */
struct record {
    uint64_t number;
    struct addr address;
    char host[NAME_SIZE];
};

static size_t make_key(char key[KEY_MAX], const char *host, const struct addr *address)
{
    size_t length = strnlen(host, NAME_SIZE - 1);
    memcpy(key, address, sizeof *address);
    memcpy(key + sizeof *address, host, length);
    key[sizeof *address + length] = '\0';
    return sizeof *address + length + 1;
}

static struct group *find_group(const struct answer_history *history, const struct addr *address)
{
    struct map_node *node = map_find(&history->addresses, address, sizeof *address);
    return node ? CONTAINER_OF(node, struct group, node) : NULL;
}

static struct group *need_group(struct answer_history *history, const struct addr *address)
{
    struct group *group = find_group(history, address);
    if (group || !(group = malloc(sizeof *group)))
        return group;
    group->address = *address;
    list_init(&group->pairs);
    if (map_insert(&history->addresses, &group->node, &group->address, sizeof *address) < 0) {
        free(group);
        return NULL;
    }
    return group;
}

static void drop(struct answer_history *history, struct pair *pair)
{
    map_remove(&history->pairs, &pair->node);
    list_remove(&pair->use_link);
    list_remove(&pair->group_link);
    if (pair->group && list_empty(&pair->group->pairs)) {
        map_remove(&history->addresses, &pair->group->node);
        free(pair->group);
    }
    free(pair);
}

static struct pair *new_pair(struct answer_history *history, const char *key, size_t key_size,
                             const struct addr *address)
{
    struct pair *pair = calloc(1, sizeof *pair + key_size);
    if (!pair)
        return NULL;
    memcpy(pair->key, key, key_size);
    if (map_insert(&history->pairs, &pair->node, pair->key, key_size) < 0) {
        free(pair);
        return NULL;
    }
    pair->group = need_group(history, address);
    if (!pair->group) {
        drop(history, pair);
        return NULL;
    }
    return pair;
}

void answer_history_init(struct answer_history *history)
{
    *history = (struct answer_history){.fd = -1};
    list_init(&history->by_use);
}

void answer_history_free(struct answer_history *history)
{
    list_each (link, &history->by_use)
        drop(history, CONTAINER_OF(link, struct pair, use_link));
    map_free(&history->pairs);
    map_free(&history->addresses);
    answer_history_detach(history);
}

static struct pair *add(struct answer_history *history, const char *host,
                        const struct addr *address)
{
    char key[KEY_MAX];
    size_t key_size = make_key(key, host, address);
    struct map_node *node = map_find(&history->pairs, key, key_size);
    struct pair *pair =
        node ? CONTAINER_OF(node, struct pair, node) : new_pair(history, key, key_size, address);
    if (!pair)
        return NULL;

    list_remove(&pair->use_link);
    list_append(&history->by_use, &pair->use_link);
    list_remove(&pair->group_link);
    list_append(&pair->group->pairs, &pair->group_link);
    if (history->pairs.count > ANSWER_HISTORY_MAX)
        drop(history, CONTAINER_OF(history->by_use.next, struct pair, use_link));
    return pair;
}

/* A pair that is still in use is written again before the ring comes round to it. */
int answer_history_add(struct answer_history *history, const char *host, const struct addr *address)
{
    struct pair *pair = add(history, host, address);
    if (!pair)
        return -ENOMEM;
    if (history->fd < 0 || (pair->number && history->written - pair->number < RECORDS_MAX / 2))
        return 0;
    struct record record = {.number = pair->number = ++history->written, .address = *address};
    memcpy(record.host, host, strnlen(host, NAME_SIZE - 1));
    off_t at = (off_t)((record.number - 1) % RECORDS_MAX * sizeof record);
    if (pwrite(history->fd, &record, sizeof record, at) != sizeof record)
        pair->number = 0;
    return 0;
}

void answer_history_attach(struct answer_history *history, int fd)
{
    history->fd = fd;
    struct record *records = malloc(RECORDS_MAX * sizeof *records);
    ssize_t size = records ? pread(fd, records, RECORDS_MAX * sizeof *records, 0) : 0;
    size_t count = size > 0 ? (size_t)size / sizeof *records : 0;
    for (size_t i = 0; i < count; i++)
        history->written = MAX(history->written, records[i].number);
    for (size_t i = 0; i < count; i++) {
        const struct record *record = &records[(history->written + i) % count];
        char host[NAME_SIZE];
        bool is_valid = name_canonical(host, record->host, strnlen(record->host, NAME_SIZE)) == 0;
        struct pair *pair = is_valid ? add(history, host, &record->address) : NULL;
        if (pair)
            pair->number = record->number;
    }
    free(records);
}

void answer_history_detach(struct answer_history *history)
{
    if (history->fd >= 0)
        close(history->fd);
    history->fd = -1;
}

bool answer_history_has(const struct answer_history *history, const char *host,
                        const struct addr *address)
{
    char key[KEY_MAX];
    return map_find(&history->pairs, key, make_key(key, host, address)) != NULL;
}

const char *answer_history_next_host(const struct answer_history *history,
                                     const struct addr *address, const void **cursor)
{
    const struct group *group = find_group(history, address);
    if (!group)
        return NULL;
    const struct list *last = *cursor ? *cursor : &group->pairs;
    if (last->prev == &group->pairs)
        return NULL;
    *cursor = last->prev;
    return CONTAINER_OF(last->prev, struct pair, group_link)->key + sizeof *address;
}
