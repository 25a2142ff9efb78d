#include "cli/run/live.h"

#include <stdlib.h>

#include "cli/run/init.h"
#include "nft/nft.h"
#include "sys/log.h"
#include "sys/loopback.h"

enum {
    DNS_PORT = 53
};

/* Leaves out the denials after the last range that allows, which say nothing. */
static int list_relayed(const struct policy *policy, struct own_network own, struct buf *ranges)
{
    struct address_range *all = NULL;
    size_t count = 0;
    int error = policy_address_ranges(policy, PROTOCOL_UDP, own, &all, &count);
    while (count > 0 && !all[count - 1].allow)
        count--;
    if (count > 0)
        buf_append(ranges, all, count * sizeof(*all));
    free(all);
    return ranges->failed ? -ENOMEM : error;
}

static int list_forwarded(const struct live *live, const struct policy *policy, struct buf *ranges)
{
    return loopback_list_forwarded(policy, supervisor_own_addresses(live->supervisor), ranges);
}

/* A published port must be the command's own. */
static int admit_ports(const struct live *live, const struct policy *policy, struct buf *cause)
{
    const struct text_list *published = &live->options->publish;
    struct buf forwarded = {0};
    int error = published->count ? list_forwarded(live, policy, &forwarded) : 0;
    for (size_t i = 0; !error && i < published->count; i++) {
        uint16_t host_port, port;
        if (port_pair_parse(&host_port, &port, published->items[i]) ||
            (port != DNS_PORT && !loopback_is_forwarded(&forwarded, port)))
            continue;
        buf_printf(cause, "--publish %s: port %u is not the command's own, because %s",
                   published->items[i], port,
                   port == DNS_PORT ? "postern answers DNS there"
                                    : "a rule forwards it to the host's loopback");
        error = -EINVAL;
    }
    buf_free(&forwarded);
    return error;
}

int live_plan(struct live *live)
{
    const struct policy *policy = live->supervisor->policy;
    const struct options *options = live->options;
    for (size_t i = 0; i < options->publish.count; i++)
        if (options_parse_publish(&(uint16_t){0}, &(uint16_t){0}, options->publish.items[i]))
            return -EINVAL;
    live->network.sandbox_id = SANDBOX_FIRST_ID;
    if ((errno = -list_forwarded(live, policy, &live->first_loopback)) ||
        (errno = -list_forwarded(live, policy, &live->network.loopback)) ||
        (errno =
             -list_relayed(policy, supervisor_own_addresses(live->supervisor), &live->network.udp)))
        return cannot("list the address rules");
    /* An agent reads its roots once, and may run for hours. For others it would slow the start. */
    live->trusts_ca =
        policy_inspects_any(policy) || options->profile || policy_mode(policy) == POLICY_ASK;
    struct buf cause = {0};
    int error = admit_ports(live, policy, &cause);
    return log_failure(error || !live->trusts_ca ? error : namespace_make_ca(&cause), &cause);
}

static int gain_trust(struct live *live, const struct policy *policy, struct buf *cause)
{
    if (live->trusts_ca || !policy_inspects_any(policy) || policy_mode(policy) == POLICY_CLOSED)
        return 0;
    const struct secrets *secrets = &live->supervisor->secrets;
    int error = namespace_make_ca(cause);
    if (!error && (error = child_trust(live->child, &secrets->ca.certificate, &secrets->roots)))
        buf_printf(cause, "cannot make the command trust a CA: %s", strerror(-error));
    live->trusts_ca = !error;
    return error;
}

static int admit(void *live, const struct policy *policy, struct buf *cause)
{
    int error = admit_ports(live, policy, cause);
    return error ? error : gain_trust(live, policy, cause);
}

/* The ports of the start stay forwarded, so that their denials are logged. A kill changes none. */
static int apply(void *context, const struct sandbox_entry *sandbox, struct buf *cause)
{
    struct live *live = context;
    const struct policy *policy = sandbox_policy(sandbox);
    if (policy_mode(policy) == POLICY_CLOSED)
        return 0;
    struct init_network next = live->network;
    next.loopback = (struct buf){0};
    int error = gain_trust(live, policy, cause);
    error = error ? error : list_forwarded(live, policy, &next.loopback);
    const struct buf *first = &live->first_loopback, *now = &live->network.loopback;
    if (!buf_equal(&next.loopback, first))
        buf_append(&next.loopback, buf_data(first), buf_size(first));
    if (!error && next.loopback.failed)
        error = -ENOMEM;
    if (!error && !buf_equal(&next.loopback, now) &&
        (error = network_apply(live->nft, &next, &sandbox->listeners, cause)) == 0)
        buf_replace(&live->network.loopback, &next.loopback);
    buf_free(&next.loopback);
    return error;
}

struct namespace_hooks live_hooks(struct live *live)
{
    return (struct namespace_hooks){admit, apply, live};
}

void live_close(struct live *live)
{
    nft_close(live->nft);
    buf_free(&live->network.loopback);
    buf_free(&live->network.udp);
    buf_free(&live->first_loopback);
}
