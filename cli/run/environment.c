#include "cli/run/environment.h"

#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/text.h"
#include "sys/log.h"
#include "sys/path.h"
#include "wire/secret_detect.h"

enum {
    MIN_SOUGHT_BYTES = 8 /* a shorter value could be in another variable by chance */
};

static bool is_named(const char *entry, const char *name)
{
    size_t size = strlen(name);
    return strncmp(entry, name, size) == 0 && (entry[size] == '=' || !entry[size]);
}

static bool is_listed(const struct buf *names, const char *entry)
{
    paths_each (name, names)
        if (is_named(entry, name))
            return true;
    return false;
}

/* The command's traffic reaches the proxy through postern. A password stays out even if kept. */
static bool is_proxy_setting(const struct buf *kept, const char *entry)
{
    static const char *const names[] = {"http_proxy=", "https_proxy=", "all_proxy=", "no_proxy="};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strncasecmp(entry, names[i], strlen(names[i])) == 0)
            return !is_listed(kept, entry) || strchr(entry, '@');
    return false;
}

/* The size of the credential with which `text` starts, or zero. */
static size_t credential_size(const struct buf *brokered, const char *text)
{
    paths_each (name, brokered) {
        const char *value = getenv(name);
        size_t size = value ? strlen(value) : 0;
        if (size >= MIN_SOUGHT_BYTES && strncmp(text, value, size) == 0)
            return size;
    }
    return 0;
}

static void copy_without_credentials(struct buf *out, const struct buf *brokered, const char *entry)
{
    size_t size = buf_size(brokered) ? strcspn(entry, "=") : strlen(entry);
    buf_append(out, entry, size);
    for (const char *at = entry + size; *at; at += size ? size : 1) {
        size = credential_size(brokered, at);
        if (size)
            buf_append_text(out, CREDENTIAL_PLACEHOLDER);
        else
            buf_append(out, at, 1);
    }
}

void environment_make(const struct policy *policy, const struct buf *kept, struct buf *variables,
                      struct buf *removed)
{
    struct buf brokered = {0}, copy = {0};
    size_t cursor = 0;
    for (const struct credential *each; (each = policy_next_credential(policy, NULL, &cursor));) {
        if (each->env && !paths_have(&brokered, each->env)) {
            paths_add(&brokered, each->env);
            buf_printf(variables, "%s=" CREDENTIAL_PLACEHOLDER "%c", each->env, '\0');
        }
    }
    for (char **entry = environ; *entry; entry++) {
        if (is_listed(&brokered, *entry) || is_listed(removed, *entry) ||
            is_proxy_setting(kept, *entry))
            continue;
        buf_clear(&copy);
        copy_without_credentials(&copy, &brokered, *entry);
        if (is_listed(kept, *entry) || !secret_in_variable(buf_text(&copy)))
            paths_add(variables, buf_text(&copy));
        else
            buf_printf(removed, "%.*s%c", (int)strcspn(*entry, "="), *entry, '\0');
        variables->failed |= copy.failed || brokered.failed || removed->failed;
    }
    buf_free(&brokered);
    buf_free(&copy);
}

void environment_report(const struct buf *removed)
{
    struct buf shown = {0};
    paths_each (name, removed) {
        buf_append_text(&shown, buf_size(&shown) ? ", " : "");
        text_escape(&shown, name, strlen(name));
    }
    if (buf_size(&shown))
        log_msg("removed from the command's environment: %s (to pass one on: --keep-env NAME)",
                buf_text(&shown));
    buf_free(&shown);
}
