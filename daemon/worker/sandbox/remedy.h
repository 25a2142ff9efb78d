/* What would lift one denial: flags to paste where there are any, and otherwise a sentence. */
#pragma once

#include "worker/sandbox/sandbox.h"

/* Both are safe for a terminal, and either may be empty. The caller frees them. */
struct remedy {
    struct buf text;
    struct buf
        wider; /* flags for a public name that proves to need any port, or a private address */
    bool port_known;
};

void remedy_find(struct remedy *remedy, const struct sandbox *sandbox,
                 const struct audit_record *record);
void remedy_free(struct remedy *remedy);

/* The host that a record is about, which for a stream with no name is its address's; or NULL. */
const char *remedy_host(const struct sandbox *sandbox, const struct audit_record *record);

/* The port that it is about; zero for a lookup. */
uint16_t remedy_port(const struct audit_record *record);

/* A name under no top-level domain of the internet is short, or a private network's own. */
bool remedy_looks_public(const char *name);
