#include "base/random.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/macros.h"

void random_fill(void *out, size_t size)
{
    /* A signal can cut a read short, if it is of more than 256 bytes. */
    for (size_t done = 0; done < size;) {
        ssize_t got = RETRY_ON_EINTR(getrandom((char *)out + done, size - done, 0));
        if (got <= 0)
            abort();
        done += (size_t)got;
    }
}

uint32_t random_u32(void)
{
    uint32_t number;
    random_fill(&number, sizeof number);
    return number;
}

/* With 64 bits to divide, the remainder's bias is below one part in 2^32. */
uint32_t random_below(uint32_t bound)
{
    assert(bound > 0);
    uint64_t number;
    random_fill(&number, sizeof number);
    return (uint32_t)(number % bound);
}
