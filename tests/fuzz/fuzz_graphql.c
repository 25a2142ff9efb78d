#include "tests/fuzz/body.h"
#include "wire/graphql.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct trial trial;
    bool is_read = trial_run(&trial, "{host: example.com, graphql: {mutations: a}}", data, size);
    json_object_del(json_object_get(trial.body.actions, "mutations"), "__typename");
    if (is_read && trial.verdict == BODY_ALLOWED)
        assert(trial_names_only(&trial, "mutations", "a"));

    /* Few mutated documents would survive within JSON. */
    struct body bare = {.actions = json_object(), .details = json_array()};
    if (!graphql_read_document(&bare, trial.bytes) && json_object_get(bare.actions, "mutations"))
        assert(memmem(trial.bytes.data, trial.bytes.size, "mutation", strlen("mutation")));
    body_free(&bare);
    trial_free(&trial);
    return 0;
}
