/* Searches are bounded in processor time, so that a busy machine finds as much as an idle one. */
#pragma once

#include <stdint.h>
#include <time.h>

static inline int64_t effort_used_us(void)
{
    struct timespec used = {0};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (int64_t)used.tv_sec * 1000000 + used.tv_nsec / 1000;
}
