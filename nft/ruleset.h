/*
 * The contents of the tables. docs/ruleset.md follows a packet through them. Each function writes
 * its chains anew, in a batch whose table exists, and a chain comes before the rules that jump to
 * it.
 */
#pragma once

#include "nft/chains.h"

#define RULES_TABLE "postern"
#define GUARD_TABLE "postern_guard"

/* ruleset.c: whole tables in the inet family. */
void ruleset_write_guard(struct batch *b, const struct nft_ruleset *ruleset,
                         const struct old_flows *old);
void ruleset_write_daemon(struct batch *b, const struct nft_ruleset *ruleset);
void ruleset_write_run(struct batch *b, const struct nft_ruleset *ruleset);

/* gate.c: likewise. */
void ruleset_write_gate(struct batch *b, const struct nft_ruleset *ruleset);

/* output.c: the output hooks of the guard table, and those of the rules table. */
void output_write_guard(struct batch *b, const struct nft_ruleset *ruleset,
                        const struct old_flows *old);
void output_write_rules(struct batch *b, const struct nft_ruleset *ruleset);

/* The --all sandbox; NULL if there is none. */
const struct nft_sandbox *output_all_sandbox(const struct nft_ruleset *ruleset);

/* guests.c: the prerouting hooks of each table, and the chains that the next two jump to. */
void guests_write_guard(struct batch *b, const struct nft_ruleset *ruleset,
                        const struct old_flows *old);
void guests_write_rules(struct batch *b, const struct nft_ruleset *ruleset);

/* Each appends rules to the hook of that name, which decide all that a guest sends or is sent. */
void guests_input(struct batch *b, const struct nft_ruleset *ruleset);
void guests_forward(struct batch *b, const struct nft_ruleset *ruleset);

/* Whole tables in the bridge and netdev families. */
void guests_write_bridge(struct batch *b, const struct nft_ruleset *ruleset);
void guests_write_netdev(struct batch *b, const struct nft_link *links, size_t count);

/* One guest's chains and map entries. Adding one that is there replaces its rules. */
void guests_add(struct batch *b, const struct nft_sandbox *guest, uint32_t denials_per_s);
void guests_delete(struct batch *b, const struct nft_sandbox *guest);
