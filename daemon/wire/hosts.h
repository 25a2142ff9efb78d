/* A hosts file (hosts(5)), indexed by name and by address. A zeroed one is empty. */
#pragma once

#include "wire/addr.h"

struct hosts {
    char *text; /* the names point into it */
    size_t count;
    struct hosts_entry *by_name, *by_address;
    struct addr *addresses; /* in the order of `by_name` */
};

/*
 * Fills a zeroed `hosts`, or returns -ENOMEM. As in the C library, what makes no sense is skipped.
 * So are names under `localhost`, whose meaning is fixed (RFC 6761, section 6.3).
 */
int hosts_parse(struct hosts *hosts, const char *text, size_t size);
void hosts_free(struct hosts *hosts);

/* Whether the file has `host`. If so, `addresses` are those of `family`, in the file's order. */
bool hosts_find(const struct hosts *hosts, const char *host, int family,
                struct addr_list *addresses);

bool hosts_has(const struct hosts *hosts, const char *host, const struct addr *address);

/*
 * The names of `address`, one for each call, and then NULL. It starts anew unless `*cursor` is one
 * of its own, which hosts_owns_cursor() tells.
 */
const char *hosts_next_name(const struct hosts *hosts, const struct addr *address,
                            const void **cursor);
bool hosts_owns_cursor(const struct hosts *hosts, const void *cursor);
