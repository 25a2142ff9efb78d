/* Unpredictable numbers from the kernel. The process aborts if the kernel gives none. */
#pragma once

#include <stddef.h>
#include <stdint.h>

void random_fill(void *out, size_t size);

uint32_t random_u32(void);

/* From zero to `bound` - 1. */
uint32_t random_below(uint32_t bound);
