/* What the kernel reports unasked: the packets that the rules log, and changes to the tables. */
#pragma once

#include "nft/nft.h"
#include "sys/netlink.h"

/* Returns a descriptor that is subscribed to the rules' NFLOG group. */
int events_open_packets(uint16_t group);

/* Changes made through `own_port` are not reported. Close `*socket` even after a failure. */
int events_open_changes(struct mnl_socket **socket, uint32_t own_port);
struct nft_change events_read_changes(struct mnl_socket *socket);
