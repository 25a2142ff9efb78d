#include "tests/fuzz/body.h"
#include "wire/mcp.h"

static bool lists_all(const char *tool, const void *all)
{
    (void)tool;
    return all != NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct trial trial;
    bool is_read = trial_run(&trial, "{host: example.com, mcp: {tools: a, ask: b}}", data, size);
    if (is_read && trial.verdict == BODY_ALLOWED)
        assert(trial_names_only(&trial, "tools", "a"));

    struct buf out = {0};
    mcp_filter(&out, trial.bytes, lists_all, "");
    mcp_filter(&out, trial.bytes, lists_all, NULL);
    if (json_array_size(trial.body.ids) > 0)
        mcp_reject(&out, &trial.body, "no");
    assert(!out.failed);
    buf_free(&out);
    trial_free(&trial);
    return 0;
}
