#include "cli/run/environment.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/run/failure.h"
#include "sys/log.h"
#include "sys/path.h"
#include "wire/variable.h"

enum {
    MIN_SOUGHT_BYTES = 8 /* a shorter value could be in another variable by chance */
};

/* Changes the environment's array in place, since a name may be in it twice. */
static int replace_copies(const char *secret)
{
    for (char **entry = environ; *entry; entry++) {
        const char *value = strchr(*entry, '=');
        if (!value || !strstr(value + 1, secret))
            continue;
        struct buf text = {0};
        buf_append(&text, *entry, (size_t)(++value - *entry));
        for (const char *found; (found = strstr(value, secret)); value = found + strlen(secret))
            buf_printf(&text, "%.*s" CREDENTIAL_PLACEHOLDER, (int)(found - value), value);
        buf_append_text(&text, value);
        char *replaced = strdup(buf_text(&text));
        bool failed = text.failed || !replaced;
        buf_free(&text);
        if (failed) {
            free(replaced);
            return -ENOMEM;
        }
        *entry = replaced;
    }
    return 0;
}

static bool is_brokered(const struct policy *policy, const char *name)
{
    size_t cursor = 0;
    for (const struct credential *each; (each = policy_next_credential(policy, NULL, &cursor));)
        if (each->env && strcmp(each->env, name) == 0)
            return true;
    return false;
}

void environment_list_removed(const struct policy *policy, const struct buf *kept,
                              struct buf *names)
{
    for (char **entry = environ; *entry; entry++) {
        char *name = variable_is_credential(*entry) ? strndup(*entry, strcspn(*entry, "=")) : NULL;
        if (name && !paths_have(kept, name) && !paths_have(names, name) &&
            !is_brokered(policy, name))
            paths_add(names, name);
        names->failed |= !name && variable_is_credential(*entry);
        free(name);
    }
}

static int remove_credentials(const struct policy *policy, const struct buf *kept)
{
    struct buf names = {0}, shown = {0};
    environment_list_removed(policy, kept, &names);
    paths_each (name, &names) {
        unsetenv(name);
        buf_append_text(&shown, buf_size(&shown) ? ", " : "");
        text_escape(&shown, name, strlen(name));
    }
    if (buf_size(&shown))
        log_msg("removed from the command's environment: %s (to pass one on: --keep-env NAME)",
                buf_text(&shown));
    errno = ENOMEM;
    int error = names.failed ? cannot("list the variables") : 0;
    buf_free(&names);
    buf_free(&shown);
    return error;
}

int environment_clean(const struct policy *policy, const struct buf *kept)
{
    size_t cursor = 0;
    for (const struct credential *each; (each = policy_next_credential(policy, NULL, &cursor));) {
        const char *value = each->env ? getenv(each->env) : NULL;
        if ((value && strlen(value) >= MIN_SOUGHT_BYTES && replace_copies(value)) ||
            (each->env && (unsetenv(each->env) || setenv(each->env, CREDENTIAL_PLACEHOLDER, 1))))
            return cannot("hide the variable %s", each->env);
    }
    return remove_credentials(policy, kept);
}
