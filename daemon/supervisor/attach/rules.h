/*
 * The rules of the network namespace that a daemon runs in, which its host sandboxes and its guests
 * share. A process has one set. Functions without a `cause` say why they failed.
 */
#pragma once

#include "nft/nft.h"
#include "supervisor/supervisor.h"

#define FIREWALL_DROPS "the host's firewall drops what guests send to postern"

/* The caller frees `out->udp.items`, even after a failure. */
int rules_describe(struct sandbox_entry *sandbox, struct nft_sandbox *out, struct buf *cause);

/* Whether a sandbox's rules are not those in `last`, which starts empty, and is updated. */
bool rules_differ(const struct nft_sandbox *described, struct buf *last);

/* Installs the guard: from now on egress is closed, unless these rules open it. */
int rules_open(struct supervisor *supervisor, uid_t worker_uid, struct buf *cause);

/* Installs the rules that redirect, and from now on repairs the guard. */
int rules_start(void);

/*
 * Before rules_start() and after rules_close() these do nothing. The first is for every sandbox but
 * the guests. `last` is for rules_differ().
 */
int rules_apply(struct buf *cause);
int rules_put_guest(struct sandbox_entry *guest, struct buf *last, struct buf *cause);
void rules_drop_guest(const struct sandbox_entry *guest);

/* Closes the interfaces that cannot be filtered. */
int rules_block_links(struct buf *cause);
bool rules_in_place(void);

/*
 * While another firewall drops what guests send to their listeners, returns a shell line that makes
 * it pass that, valid until the next call. Otherwise NULL. It warns when the dropping starts.
 */
const char *rules_check_firewall(void);

/* Adds the socket that owns the rules, if there is one. */
void rules_hand_over(json_t *state);

/* The first opens egress. The second leaves the guard, repaired if need be; it may be repeated. */
int rules_remove(void);
void rules_close(void);

/* host.c: adds the local sandboxes, in the order in which they claim a packet. -EINVAL is misuse.
 */
int host_attach(struct supervisor *supervisor);

/* From now on the rules follow cgroups that come and go. These two say why they failed. */
int host_follow_cgroups(void);

/* guest.c: says what is wrong with a pattern, and returns -EINVAL. */
int guests_check_patterns(struct text_list patterns);

/* After rules_start(). From now on guests are added and removed as their interfaces are. */
void guests_attach(struct supervisor *supervisor);
