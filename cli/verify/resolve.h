/* Resolves names as a client at a probe site would. */
#pragma once

#include "cli/verify/site.h"
#include "wire/name.h"

/* From the least informative to the most. Of two outcomes, the greater one counts. */
enum resolution_kind {
    RESOLUTION_BLOCKED, /* the question could not be sent */
    RESOLUTION_REFUSED, /* the server, or a firewall in its place, refused it */
    RESOLUTION_SILENT,  /* no answer, or a failure that may have come after the question went on */
    RESOLUTION_NO_NAME,
    RESOLUTION_FOUND, /* possibly with no address of this family */
};

struct resolution {
    enum resolution_kind kind;
    struct addr address; /* the first, if there is one */
    const char *detail;  /* a constant clause */
};

/* One question to one server, over SOCK_DGRAM or SOCK_STREAM. */
struct resolution resolve_ask(struct site *site, const struct endpoint *server, int type,
                              const char *host, int family);

/* By the hosts file, and then by each resolver in turn, with the search list. */
struct resolution resolve_host(struct site *site, const char *host, int family);

/* Puts the nonce under the name, and returns whether there was room. */
bool resolve_nonce_name(char below[NAME_SIZE], const char *nonce, const char *host);
