/*
 * The second step of a dial: a stream to one address that dial.c has chosen and logged, or to the
 * company proxy on the way to it (proxy_tunnel.h). This is the only place that connects TCP for a
 * workload, and it knows nothing of policy.
 */
#pragma once

#include "sys/loop.h"
#include "wire/addr.h"
#include "worker/sandbox/sandbox.h"

struct transport {
    struct watch watch; /* watch_close() stops the attempt */
    void (*on_done)(struct transport *transport, int error);
    const char *fault; /* a constant clause, where it says more than the error */
    bool final;        /* with `fault`: no other address of the host would fare better */
};

/*
 * Unless it fails at once, `on_done` is called later, and must move the watch or close it.
 * `sends_first` says that bytes already wait for the origin.
 */
int transport_start(struct transport *transport, struct sandbox *sandbox,
                    const struct endpoint *upstream, bool sends_first,
                    void (*on_done)(struct transport *transport, int error));
