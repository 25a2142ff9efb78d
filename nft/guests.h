/* The rules for what arrives on a guest's interface. */
#pragma once

#include "nft/batch.h"
#include "nft/flows.h"
#include "nft/nft.h"

/* Each writes one table's prerouting hooks, and the chains that the next two jump to. */
void guests_write_guard(struct batch *b, const struct nft_ruleset *ruleset,
                        const struct old_flows *old);
void guests_write_rules(struct batch *b, const struct nft_ruleset *ruleset);

/* Each appends rules to the hook of that name. They decide all that comes from or goes to one. */
void guests_input(struct batch *b, const struct nft_ruleset *ruleset);
void guests_forward(struct batch *b, const struct nft_ruleset *ruleset);

/* The whole of the guard's table in the bridge family, and of a table in the netdev family. */
void guests_write_bridge(struct batch *b, const struct nft_ruleset *ruleset);
void guests_write_shut(struct batch *b, const struct nft_link *links, size_t count);

/* One guest's chains and map entries. Adding one that is there replaces its rules. */
void guests_add(struct batch *b, const struct nft_sandbox *guest, uint32_t denials_per_s);
void guests_delete(struct batch *b, const struct nft_sandbox *guest);
