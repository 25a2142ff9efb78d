/*
 * HTTP Range requests to a host with a credential. A client could fetch an echoed secret in ranges
 * too short for the redactor to recognize. So the origin is asked for a margin on both sides, which
 * is cut off again once the secrets in it are blanked.
 */
#pragma once

#include "wire/http.h"

/* Starts zeroed. */
struct range {
    uint64_t margin;      /* zero unless the request was widened */
    uint64_t first, last; /* what the client asked for; with `is_suffix`, the last `last` bytes */
    bool is_suffix;
    uint64_t skip, take; /* bytes of the response's body to drop, and then to forward */
};

/* Widens a GET for one range of bytes. Any other byte Range is removed from a GET. */
void range_widen(struct range *range, struct http_head *request, uint64_t margin);

/*
 * Makes a response answer the client's own range, and sets `skip` and `take`, which is UINT64_MAX
 * if the body is not a range. Returns NULL, or why it must not be passed on.
 */
const char *range_narrow(struct range *range, struct http_head *response);
