/* The input is an Authorization, a target and a header's value, a line each, and then chunks. */
#include "tests/fuzz/fuzz.h"
#include "wire/sigv4.h"

static bool sign_chunks(struct sigv4 signer, struct reader bytes, size_t step, struct buf *out)
{
    struct buf in = {0};
    size_t size = bytes.size;
    const char *fault = NULL;
    while (!fault && bytes.size > 0) {
        struct reader piece = reader_take(&bytes, step < bytes.size ? step : bytes.size);
        buf_append(&in, piece.data, piece.size);
        fault = sigv4_sign_chunks(&signer, &in, out);
    }
    assert(fault || buf_size(out) + buf_size(&in) == size);
    buf_free(&in);
    buf_free(&signer.trailer);
    return !fault;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader input = reader_make(data, size);
    char *authorization = take_string(&input, '\n'), *target = take_string(&input, '\n');
    char *value = take_string(&input, '\n');
    struct sigv4 signer = {.time = "20260101T000000Z"};
    struct http_head request = {.method = "PUT", .authority = "example.com"};
    struct buf whole = {0}, pieces = {0};
    buf_append_text(&request.target, target);
    http_fields_add(&request.fields, "X-Amz-Meta", value);
    if (sigv4_read_scope(&signer, authorization)) {
        assert(sigv4_sign(&signer, &request, "", (struct sigv4_keys){"id", "secret", ""}) == 1);
        const char *header = http_fields_get(&request.fields, "authorization");
        assert(is_printable(header, strlen(header), ""));
        bool is_valid = sign_chunks(signer, input, SIZE_MAX, &whole);
        assert(is_valid == sign_chunks(signer, input, 7, &pieces));
        assert(!is_valid || same_bytes(&whole, &pieces));
    }
    buf_free(&whole);
    buf_free(&pieces);
    http_head_free(&request);
    free(authorization);
    free(target);
    free(value);
    return 0;
}
