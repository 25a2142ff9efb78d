/*
 * A redirected packet passes the input hook, where any table can drop it, and no accept in
 * postern's tables overrules that. Counting sees every such firewall, legacy iptables included,
 * without interpreting its rules.
 */
#include "nft/host_firewall.h"

#include "nft/ruleset.h"

#include <libnftnl/chain.h>
#include <libnftnl/common.h>
#include <libnftnl/expr.h>
#include <libnftnl/rule.h>
#include <linux/netfilter/nf_tables.h>

#define FIRST_CHAIN "input_count_first"
#define LAST_CHAIN "input_count_last"

static void write_counter(struct batch *b, const struct nft_ruleset *ruleset, const char *chain,
                          int32_t priority)
{
    filter_hook(b, chain, NF_INET_LOCAL_IN, priority, NF_ACCEPT);
    for (size_t i = 0; i < ruleset->pattern_count; i++)
        RULE(b, iifname(b, ruleset->patterns[i]), ct_state(b, CT_NEW), ct_dnat(b), counter(b));
}

void host_firewall_write(struct batch *b, const struct nft_ruleset *ruleset)
{
    write_counter(b, ruleset, FIRST_CHAIN, PRIORITY_PREROUTING);
    write_counter(b, ruleset, LAST_CHAIN, PRIORITY_MARK);
}

static int on_expression(struct nftnl_expr *expression, void *packets)
{
    if (strcmp(nftnl_expr_get_str(expression, NFTNL_EXPR_NAME), "counter") == 0)
        *(int64_t *)packets += (int64_t)nftnl_expr_get_u64(expression, NFTNL_EXPR_CTR_PACKETS);
    return 0;
}

static int on_rule(const struct nlmsghdr *message, void *packets)
{
    struct nftnl_rule *rule = nftnl_rule_alloc();
    if (!rule)
        return MNL_CB_ERROR;
    int result = nftnl_rule_nlmsg_parse(message, rule);
    if (result == 0)
        nftnl_expr_foreach(rule, on_expression, packets);
    nftnl_rule_free(rule);
    return result == 0 ? MNL_CB_OK : MNL_CB_ERROR;
}

static int read_counter(struct mnl_socket *socket, const char *chain, int64_t *packets)
{
    struct netlink_buffer buffer = {0};
    struct nlmsghdr *request =
        nftnl_nlmsg_build_hdr(buffer.bytes, NFT_MSG_GETRULE, NFPROTO_INET, NLM_F_DUMP, 0);
    mnl_attr_put_strz(request, NFTA_RULE_TABLE, RULES_TABLE);
    mnl_attr_put_strz(request, NFTA_RULE_CHAIN, chain);
    *packets = 0;
    return netlink_request(socket, request, on_rule, packets);
}

/* Packets go on arriving, so the first counter is read both before and after the last. */
int host_firewall_count(struct mnl_socket *socket, struct nft_arrivals *arrivals)
{
    int64_t before, passed, after;
    int error = read_counter(socket, FIRST_CHAIN, &before);
    if (error || (error = read_counter(socket, LAST_CHAIN, &passed)) ||
        (error = read_counter(socket, FIRST_CHAIN, &after)))
        return error;
    *arrivals = (struct nft_arrivals){passed, before - passed, after - passed};
    return 0;
}

/* An input chain of another firewall. */
struct foreign_chain {
    uint32_t family;
    char table[NFT_TABLE_MAXNAMELEN], name[NFT_CHAIN_MAXNAMELEN];
};

static bool is_foreign_input(const struct nftnl_chain *chain)
{
    uint32_t family = nftnl_chain_get_u32(chain, NFTNL_CHAIN_FAMILY);
    const char *table = nftnl_chain_get_str(chain, NFTNL_CHAIN_TABLE);
    const char *type = nftnl_chain_get_str(chain, NFTNL_CHAIN_TYPE);
    return (family == NFPROTO_INET || family == NFPROTO_IPV4 || family == NFPROTO_IPV6) && type &&
           strcmp(type, "filter") == 0 &&
           nftnl_chain_get_u32(chain, NFTNL_CHAIN_HOOKNUM) == NF_INET_LOCAL_IN &&
           strcmp(table, RULES_TABLE) != 0 && strcmp(table, GUARD_TABLE) != 0;
}

static int on_chain(const struct nlmsghdr *message, void *chains)
{
    struct nftnl_chain *chain = nftnl_chain_alloc();
    if (!chain)
        return MNL_CB_ERROR;
    if (nftnl_chain_nlmsg_parse(message, chain) == 0 && is_foreign_input(chain)) {
        struct foreign_chain found = {.family = nftnl_chain_get_u32(chain, NFTNL_CHAIN_FAMILY)};
        (void)snprintf(found.table, sizeof found.table, "%s",
                       nftnl_chain_get_str(chain, NFTNL_CHAIN_TABLE));
        (void)snprintf(found.name, sizeof found.name, "%s",
                       nftnl_chain_get_str(chain, NFTNL_CHAIN_NAME));
        buf_append(chains, &found, sizeof found);
    }
    nftnl_chain_free(chain);
    return MNL_CB_OK;
}

/* iptables, and so ufw, cannot list a table any more once nft(8) has added a rule to it. */
static void write_command(struct buf *out, const struct foreign_chain *chain, const char *pattern)
{
    static const char *const families[] = {
        [NFPROTO_INET] = "inet", [NFPROTO_IPV4] = "ip", [NFPROTO_IPV6] = "ip6"};
    buf_append_text(out, buf_size(out) ? "; " : "");
    if (chain->family == NFPROTO_INET || strcmp(chain->name, "INPUT") != 0) {
        buf_printf(out, "nft 'insert rule %s %s %s iifname \"%s\" ct status dnat accept'",
                   families[chain->family], chain->table, chain->name, pattern);
        return;
    }
    buf_printf(out, "%stables -t %s -I INPUT -i %.*s%s -m conntrack --ctstate DNAT -j ACCEPT",
               families[chain->family], chain->table, (int)strcspn(pattern, "*"), pattern,
               strchr(pattern, '*') ? "+" : "");
}

int host_firewall_advise(struct mnl_socket *socket, struct text_list patterns, struct buf *commands)
{
    /* What nftables does not show is in legacy iptables. */
    static const struct foreign_chain legacy[] = {{NFPROTO_IPV4, "filter", "INPUT"},
                                                  {NFPROTO_IPV6, "filter", "INPUT"}};
    struct netlink_buffer buffer = {0};
    struct buf found = {0};
    int error = netlink_dump(
        socket,
        nftnl_nlmsg_build_hdr(buffer.bytes, NFT_MSG_GETCHAIN, NFPROTO_UNSPEC, NLM_F_DUMP, 0),
        on_chain, &found);
    if (!buf_size(&found))
        buf_append(&found, legacy, sizeof legacy);
    const struct foreign_chain *chains = (const void *)buf_data(&found);
    for (size_t i = 0; !error && i < buf_size(&found) / sizeof *chains; i++) {
        for (size_t j = 0; j < patterns.count; j++)
            write_command(commands, &chains[i], patterns.items[j]);
    }
    buf_free(&found);
    return error;
}
