/* The input is a repository's configuration, a NUL, and what a command wants to replace it with. */
#include "tests/fuzz/fuzz.h"
#include "wire/git_config.h"

static const char *const extra_keys[] = {"submodule.*.url", NULL};

/* Lists the settings that name a program, a file of settings or a server. */
static void list_dangerous(struct buf *text, struct buf *settings)
{
    static const char *const keys[] = {"core.fsmonitor", "core.hookspath", "include.path",
                                       "remote.origin.url", "alias.st"};
    for (struct git_config config = {.at = buf_text(text)}; git_config_next(&config) > 0;)
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            if (strcmp(config.key, keys[i]) == 0)
                buf_printf(settings, "%s=%s\n", config.key, config.value);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader input = reader_make(data, size), first = take_until(&input, '\0');
    struct buf before = {0}, after = {0}, old = {0}, fresh = {0};
    buf_append(&before, first.data, first.size);
    buf_append(&after, input.data, input.size);
    if (git_config_change_is_harmless(&before, &after, extra_keys)) {
        list_dangerous(&before, &old);
        list_dangerous(&after, &fresh);
        assert(same_bytes(&old, &fresh));
        buf_append_text(&after, "\n\n[core]\nfsmonitor = ./planted\n");
        assert(!git_config_change_is_harmless(&before, &after, extra_keys));
    }
    buf_free(&before);
    buf_free(&after);
    buf_free(&old);
    buf_free(&fresh);
    return 0;
}
