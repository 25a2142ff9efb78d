/*
 * What the machine's own files say that a name means: the hosts file, and the search list. A client
 * applies the search list and `ndots` itself, so postern only has to recognise the result.
 */
#pragma once

#include "wire/hosts.h"
#include "wire/resolv_conf.h"
#include "worker/sandbox/sandbox.h"

/* Both copy what they need, and may be called again. */
int names_set_hosts(const struct buf *text);
void names_set_search(const struct resolv_conf *conf);
void names_close(void);

/* Valid until control returns to the loop. */
const struct hosts *names_hosts(void);

/* The sandbox's search domains in order, or for NULL the machine's; NULL past the last. */
const char *names_search_domain(const struct sandbox *sandbox, size_t index);
bool names_is_search_domain(const struct sandbox *sandbox, const char *domain);

/* The length of `host` without the longest search domain that it ends in; zero if there is none. */
size_t names_stem_size(const struct sandbox *sandbox, const char *host);

/* policy_judge_lookup() for a question, which a service's labels or a search domain may dress up.
 */
struct verdict names_judge_question(const struct sandbox *sandbox, const char *host, uint16_t type);

/* policy_asks_about() for a lookup that is not one step of a client's way through a search list. */
bool names_ask_about(const struct sandbox *sandbox, const char *host);
