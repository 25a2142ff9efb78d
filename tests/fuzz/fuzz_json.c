#include "tests/fuzz/body.h"
#include "wire/json_body.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct trial trial;
    bool is_read = trial_run(&trial, "{host: example.com, json: {/a: [], /b/*/c: [1], /d/0: [x*]}}",
                             data, size);
    const json_t *document = trial.body.document;
    const json_t *c = json_object_get(json_array_get(json_object_get(document, "b"), 0), "c");
    if (is_read && trial.verdict == BODY_ALLOWED)
        assert(!json_object_get(document, "a") && (!c || json_number_value(c) == 1));

    /* Skimming makes nothing valid. */
    json_t *whole = NULL;
    if (document)
        assert(!json_body_parse(&whole, trial.bytes, JSON_DECODE_INT_AS_REAL) ||
               trial.bytes.data[0] == 0x1f);
    assert(!whole || json_object_size(whole) == json_object_size(document));
    json_decref(whole);
    trial_free(&trial);
    return 0;
}
