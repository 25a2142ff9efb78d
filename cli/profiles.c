/* postern profiles: lists them, or prints one as the policy that it is with these variables. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/common/print.h"
#include "policy/shipped.h"

static bool is_set(const void *context, const char *name)
{
    (void)context;
    const char *value = getenv(name);
    return value && *value;
}

int command_profiles(const struct options *options)
{
    const char *name = options->operands[0];
    const struct shipped *profile = name ? shipped_find(shipped_profiles, name) : NULL;
    struct buf text = {0};
    if (name && !profile) {
        shipped_explain(&text, shipped_profiles, name);
        int status = options_misused(options, "%s", buf_text(&text));
        buf_free(&text);
        return status;
    }
    if (profile)
        shipped_expand(&text, profile, is_set, NULL);
    /* A profile's first line is a comment that says what it is for. */
    for (profile = shipped_profiles; !name && profile->name; profile++)
        buf_printf(&text, "%-12s%.*s\n", profile->name, (int)strcspn(profile->text, "\n") - 1,
                   profile->text + 1);
    return print_buf(&text) ? EXIT_FAILURE : EXIT_SUCCESS;
}
