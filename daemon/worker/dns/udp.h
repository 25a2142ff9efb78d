/* Carries a sandbox's queries and their responses over one UDP socket. */
#pragma once

#include "base/list.h"
#include "sys/loop.h"
#include "worker/dns/responder.h"

struct dns_udp {
    struct responder *responder;
    struct watch watch;
    struct task next_batch;
    struct list waiting;
};

/* Takes `fd`. Even after a failure, the caller closes `udp`. */
int dns_udp_open(struct dns_udp *udp, struct responder *responder, int fd);
void dns_udp_close(struct dns_udp *udp);
