/*
 * Which connections reach the server of a restricted host (policy/sibling.h).
 *
 * A workload need not look a name up to put it in a Host header, so postern resolves the restricted
 * names itself, when a connection needs them and their TTL is over. A wildcard's names cannot be
 * listed: it has the addresses of its wildcard record, and of the names that the sandbox looked up.
 * An address is remembered after the name has left it, since the server may still serve the name.
 */
#pragma once

#include "worker/tcp/conn.h"

/* Owned by the caller, and zeroed before use. list_remove() cancels it. */
struct sibling_wait {
    struct list link;
    void (*on_ready)(struct sibling_wait *wait);
};

/* Starts the lookups that are due. Returns false if `wait`, which may be NULL, must wait. */
bool sibling_refresh(struct sandbox *sandbox, struct sibling_wait *wait);

/*
 * The rule for whose sake a connection that `decision` allows must be read, or NULL. `sni` may be
 * empty. With `unsure`, a name that could not be resolved counts as sharing every address.
 */
const struct rule *sibling_find(const struct conn *conn, const struct decision *decision,
                                const char *sni, bool unsure);

/* Does nothing if the sandbox never needed a lookup. No wait may be left. */
void sibling_close(struct sandbox *sandbox);
