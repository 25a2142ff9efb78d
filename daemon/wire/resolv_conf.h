/*
 * The name servers that a resolv.conf lists. ldns's reader is not used, since it rejects the whole
 * file over one bad address, which the C library would skip.
 */
#pragma once

#include <stddef.h>

#include "wire/addr.h"

/*
 * Fills `upstreams` in the file's order and returns their number. As in the C library, a line that
 * makes no sense is skipped. So are repeats, addresses with a zone, and those past `capacity`.
 */
int resolv_conf_parse(const char *text, size_t size, struct endpoint *upstreams, size_t capacity);
