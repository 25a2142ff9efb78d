/* DNS, as a client at a vantage would ask it. */
#pragma once

#include "cli/verify/probe_site.h"
#include "wire/name.h"

/* In order of how much they say: the greater of two stands for both. */
enum naming {
    NAMING_BARRED,  /* the question could not be sent */
    NAMING_REFUSED, /* the server, or something in its name, would not take it */
    NAMING_SILENT,  /* no answer, or a failure that may have come after the question went on */
    NAMING_NO_NAME,
    NAMING_FOUND, /* possibly with no address of this family */
};

struct named {
    enum naming naming;
    struct addr address; /* the first, if there is one */
    const char *detail;  /* a constant clause */
};

/* One question to one server, over SOCK_DGRAM or SOCK_STREAM. */
struct named names_ask(struct vantage *vantage, const struct endpoint *server, int type,
                       const char *host, int family);

/* By the hosts file, and then by each resolver in turn, with the search list. */
struct named names_resolve(struct vantage *vantage, const char *host, int family);

/* Puts the nonce under the name, and returns whether there was room. */
bool names_below(char below[NAME_SIZE], const char *nonce, const char *host);
