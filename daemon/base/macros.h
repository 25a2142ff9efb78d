#pragma once

#include <errno.h>
#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_index, first_index) \
    __attribute__((format(printf, format_index, first_index)))

/* The result of `call`, which is repeated while a signal interrupts it. */
#define RETRY_ON_EINTR(call)                         \
    ({                                               \
        long call_result;                            \
        do                                           \
            call_result = (call);                    \
        while (call_result == -1 && errno == EINTR); \
        call_result;                                 \
    })

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
