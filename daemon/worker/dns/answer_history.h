/*
 * Which addresses a sandbox was given for which hosts. Clients keep addresses long past their TTL,
 * so nothing expires: the pairs that were given least recently are evicted.
 */
#pragma once

#include "base/list.h"
#include "base/map.h"
#include "wire/addr.h"

enum {
    ANSWER_HISTORY_MAX = 16384 /* pairs of a host and an address */
};

struct answer_history {
    struct map pairs, addresses;
    struct list by_use;
    int fd;           /* or -1 */
    uint64_t written; /* the number of the file's latest record */
};

void answer_history_init(struct answer_history *history);
void answer_history_free(struct answer_history *history);

/*
 * The first takes a file, adds the pairs in it, and from now on keeps the latest 1,024 there, since
 * clients outlive a worker. The second closes it.
 */
void answer_history_attach(struct answer_history *history, int fd);
void answer_history_detach(struct answer_history *history);

int answer_history_add(struct answer_history *history, const char *host,
                       const struct addr *address);
bool answer_history_has(const struct answer_history *history, const char *host,
                        const struct addr *address);

/* As dns_service_next_host(). */
const char *answer_history_next_host(const struct answer_history *history,
                                     const struct addr *address, const void **cursor);
