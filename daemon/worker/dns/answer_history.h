/*
 * Which addresses a sandbox was given for which hosts. Clients keep addresses long past their TTL,
 * so nothing expires: the pairs that were given least recently make room.
 */
#pragma once

#include <stdbool.h>

#include "base/list.h"
#include "base/map.h"
#include "wire/addr.h"

enum {
    GIVEN_PAIRS_MAX = 16384
};

struct given {
    struct map pairs, addresses;
    struct list by_use;
};

void given_init(struct given *given);
void given_free(struct given *given);
int given_add(struct given *given, const char *host, const struct addr *address);
bool given_has(const struct given *given, const char *host, const struct addr *address);

/* As dns_service_next_host(). */
const char *given_next_host(const struct given *given, const struct addr *address,
                            const void **cursor);
