/*
 * A secret could be fetched in ranges too short to be recognized. So the origin is asked for a
 * margin on both sides, which is cut off again once the secrets in it are blanked.
 */
#pragma once

#include "wire/http.h"

/* Starts zeroed. */
struct range {
    uint64_t margin;      /* zero unless the request was widened */
    uint64_t first, last; /* what the client asked for; with `is_suffix`, the last `last` bytes */
    bool is_suffix;
    uint64_t skip, take; /* of the response's body: to drop, and then to pass on */
};

/* Widens a GET for one range of bytes. Any other GET for bytes will ask for the whole. */
void range_widen(struct range *range, struct http_head *request, uint64_t margin);

/*
 * Makes a response answer the client's own range, and sets `skip` and `take`, which is UINT64_MAX
 * if the body is not a range. Returns NULL, or why it must not be passed on.
 */
const char *range_narrow(struct range *range, struct http_head *response);
