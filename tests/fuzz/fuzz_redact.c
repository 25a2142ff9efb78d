/* However a stream is cut into pieces, the same bytes come out, and the secret is not among them.
 */
#include "tests/fuzz/fuzz.h"
#include "wire/redact.h"

#define SECRET "ab/+c%d"

static void pass(enum framing framing, const uint8_t *data, size_t size, size_t step,
                 struct buf *out)
{
    struct redactor redactor = {0};
    struct frames frames = {.framing = framing};
    struct buf in = {0};
    redactor_add(&redactor, SECRET);
    for (size_t at = 0; at < size; at += step) {
        size_t piece = step < size - at ? step : size - at;
        if (framing == FRAMING_NONE) {
            redactor_feed(&redactor, data + at, piece);
            redactor_release(&redactor, at % 2 ? RELEASE_WORDS : RELEASE_SETTLED, out);
            continue;
        }
        buf_append(&in, data + at, piece);
        if (redact_frames(&frames, &redactor, &in, out))
            break;
    }
    assert(buf_size(&redactor.pending) <= redactor.match_max_bytes);
    redactor_release(&redactor, RELEASE_ALL, out);
    redactor_free(&redactor);
    buf_free(&in);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    enum framing framing = data[0] % 3;
    struct buf whole = {0}, cut = {0};
    pass(framing, data + 2, size - 2, size, &whole);
    pass(framing, data + 2, size - 2, data[1] + 1U, &cut);
    /* A WebSocket message may be fragmented anew. */
    assert(framing == FRAMING_WEBSOCKET || same_bytes(&whole, &cut));
    if (framing == FRAMING_NONE) {
        assert(buf_size(&cut) == size - 2);
        assert(!memmem(buf_data(&cut), buf_size(&cut), SECRET, strlen(SECRET)));
    }
    buf_free(&whole);
    buf_free(&cut);
    return 0;
}
