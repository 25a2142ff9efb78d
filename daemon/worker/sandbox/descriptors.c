#include "worker/sandbox/descriptors.h"

#include <sys/param.h>
#include <sys/resource.h>

enum {
    RESERVED = 1024,
    RESERVED_PER_SANDBOX = 8,
    CONNECTIONS_MAX = 65536,
    /* Under half of the kernel's source ports, past which each dial to one origin is slow. */
    SHARED_PORTS_MAX = 12000,
};

static size_t sandbox_count, taken;

size_t descriptors_capacity(void)
{
    static rlim_t descriptors;
    struct rlimit limit;
    if (descriptors == 0)
        descriptors = getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : 1024;
    size_t reserved = RESERVED + RESERVED_PER_SANDBOX * sandbox_count;
    return MIN((descriptors - MIN(reserved, descriptors / 2)) / 2, CONNECTIONS_MAX);
}

/*
 * Among several sandboxes, each may hold no more than are still free. One alone gets half, two get
 * a third each, and there is always room for a newcomer (Choudhury and Hahne's dynamic threshold).
 */
bool descriptors_take(struct sandbox *sandbox)
{
    size_t own = sandbox->has_neighbours ? sandbox->socket_count : 0;
    if (taken + own >= descriptors_capacity() || (!sandbox->egress && own >= SHARED_PORTS_MAX))
        return false;
    sandbox->socket_count++;
    taken++;
    return true;
}

void descriptors_give_back(struct sandbox *sandbox)
{
    sandbox->socket_count--;
    taken--;
}

void descriptors_count_sandbox(int change)
{
    sandbox_count += (size_t)change;
}
