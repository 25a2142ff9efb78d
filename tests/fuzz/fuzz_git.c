#include "tests/fuzz/body.h"
#include "wire/git_request.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct trial trial;
    bool is_read =
        trial_run(&trial, "{host: example.com, git: {repos: a, push: refs/heads/a}}", data, size);
    if (is_read && trial.verdict == BODY_ALLOWED)
        assert(trial_names_only(&trial, "push", "refs/heads/a") &&
               trial_names_only(&trial, "delete", ""));

    /* The worker may have seen only a beginning. */
    struct body start = {0};
    struct reader half = reader_make(trial.bytes.data, trial.bytes.size / 2);
    if (is_read && trial.body.updates && !body_read(&start, BODY_GIT, &trial.request, half, false))
        assert(json_equal(start.actions, trial.body.actions));
    body_free(&start);

    struct buf report = {0};
    git_request_reject(&report, &trial.body, "no");
    assert(memcmp(buf_data(&report) + buf_size(&report) - 4, "0000", 4) == 0);
    buf_free(&report);
    trial_free(&trial);
    return 0;
}
