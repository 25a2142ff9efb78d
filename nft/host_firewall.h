/* Finds out whether another firewall on this machine drops what guests send to their listeners. */
#pragma once

#include "nft/nft.h"
#include "nft/rule.h"

/* Adds the two chains that count those packets, before and after every other input chain. */
void host_firewall_write(struct batch *b, const struct nft_ruleset *ruleset);

int host_firewall_count(struct mnl_socket *socket, struct nft_arrivals *arrivals);
int host_firewall_advise(struct mnl_socket *socket, struct text_list patterns,
                         struct buf *commands);
