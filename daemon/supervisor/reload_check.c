/*
 * What a reload or a grant cannot change under `run`, whose sandbox is built once: the UDP that is
 * relayed, and the files and variables that are protected. A daemon has no such restriction.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "nft/nft.h"
#include "supervisor/reload.h"

#define START_AGAIN " (that takes a new run)"

/* Address ranges. In each list the first match decides. */

static bool range_contains(const struct address_range *wide, const struct address_range *narrow)
{
    return wide->cidr.bits <= narrow->cidr.bits && cidr_contains(&wide->cidr, &narrow->cidr.addr) &&
           wide->first_port <= narrow->first_port && wide->last_port >= narrow->last_port;
}

static bool ranges_overlap(const struct address_range *one, const struct address_range *other)
{
    return (cidr_contains(&one->cidr, &other->cidr.addr) ||
            cidr_contains(&other->cidr, &one->cidr.addr)) &&
           one->first_port <= other->last_port && other->first_port <= one->last_port;
}

static bool is_covered(struct nft_ranges ranges, const struct address_range *range)
{
    for (size_t i = 0; i < ranges.count; i++)
        if (range_contains(&ranges.items[i], range))
            return true;
    return false;
}

/* Whether `old` lets through what is left of `range` after the `earlier` entries of its list. */
static bool lets_through(struct nft_ranges old, const struct address_range *range,
                         struct nft_ranges earlier)
{
    for (const struct address_range *each = old.items; each < old.items + old.count; each++) {
        if (each->allow && range_contains(each, range))
            return true;
        if (!each->allow && ranges_overlap(each, range) && !is_covered(earlier, each))
            return false;
    }
    return false;
}

static int list_ranges(const struct supervisor *supervisor, const struct policy *policy,
                       struct nft_ranges *ranges)
{
    struct address_range *items = NULL;
    int error = policy_address_ranges(policy, PROTOCOL_UDP, supervisor_own_addresses(supervisor),
                                      &items, &ranges->count);
    ranges->items = items;
    return error;
}

int reload_check_grant(const struct supervisor *supervisor, const struct policy *first,
                       const struct policy *policy, struct buf *cause)
{
    struct nft_ranges old = {0}, fresh = {0};
    int error = list_ranges(supervisor, first, &old);
    if (!error)
        error = list_ranges(supervisor, policy, &fresh);
    for (size_t i = 0; !error && i < fresh.count; i++) {
        const struct address_range *range = &fresh.items[i];
        struct nft_ranges earlier = {fresh.items, i};
        if (!range->allow || lets_through(old, range, earlier) || is_covered(earlier, range))
            continue;
        char text[CIDR_TEXT_SIZE];
        buf_printf(cause, "a run's UDP rules cannot be widened, as to %s port %u here" START_AGAIN,
                   cidr_format(&range->cidr, text), range->first_port);
        error = -EINVAL;
    }
    free((void *)old.items);
    free((void *)fresh.items);
    return error;
}

/* Credentials and files. */

static bool is_hidden(const struct policy *first, const struct credential *credential)
{
    struct buf name = {0}, other = {0};
    credential_name(&name, credential);
    bool found = false;
    size_t cursor = 0;
    for (const struct credential *each;
         !found && (each = policy_next_credential(first, NULL, &cursor));) {
        buf_clear(&other);
        credential_name(&other, each);
        found = !name.failed && buf_equal(&name, &other);
    }
    buf_free(&name);
    buf_free(&other);
    return found;
}

static bool has_same_access(const struct policy *one, const struct policy *other)
{
    for (size_t i = 0;; i++) {
        const struct access *own = policy_access(one, i), *others = policy_access(other, i);
        if (!own || !others)
            return own == others;
        if (own->kind != others->kind || strcmp(own->written, others->written) != 0)
            return false;
    }
}

int reload_check_policy(const struct supervisor *supervisor, const struct policy *first,
                        const struct policy *policy, struct buf *cause)
{
    size_t cursor = 0;
    for (const struct credential *each; (each = policy_next_credential(policy, NULL, &cursor));) {
        if (is_hidden(first, each))
            continue;
        text_escape(cause, each->source, strlen(each->source));
        buf_append_text(cause, ": this new credential is not hidden from the command" START_AGAIN);
        return -EINVAL;
    }
    if (!has_same_access(policy, first)) {
        buf_append_text(
            cause, "`files`, `env`, `command` and `quiet` cannot change during a run" START_AGAIN);
        return -EINVAL;
    }
    return reload_check_grant(supervisor, first, policy, cause);
}
