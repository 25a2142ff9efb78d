/* The input is the body of a git push. */
#include "tests/fuzz/fuzz.h"
#include "wire/git_push.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader body = reader_make(data, size);
    for (struct git_update update; git_push_next(&body, &update);) {
        assert(update.old_id.size == 40 || update.old_id.size == 64);
        assert(update.ref.size > 0 && !memchr(update.ref.data, '\0', update.ref.size));
    }
    assert(body.failed || memcmp(body.data - 4, "0000", 4) == 0);
    return 0;
}
