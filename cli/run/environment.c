#include "cli/run/environment.h"

#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/run/agents.h"
#include "policy/shipped.h"
#include "sys/log.h"
#include "sys/path.h"
#include "wire/secret_detect.h"

enum {
    MIN_SOUGHT_BYTES = 8, /* a shorter value could be in another variable by chance */
    TAIL_BYTES = 20,      /* by which Claude Code remembers a key that its user has approved */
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

static bool replace_all(struct buf *text, const char *sought, const char *replacement)
{
    struct buf out = {.secret = text->secret, .failed = text->failed};
    const uint8_t *at = buf_data(text), *end = at + buf_size(text), *found;
    for (; (found = memmem(at, (size_t)(end - at), sought, strlen(sought)));
         at = found + strlen(sought)) {
        buf_append(&out, at, (size_t)(found - at));
        buf_append_text(&out, replacement);
    }
    if (at == buf_data(text))
        return false;
    buf_append(&out, at, (size_t)(end - at));
    buf_free(text);
    *text = out;
    return true;
}

bool environment_blank(const struct policy *policy, struct buf *text)
{
    static const char placeholder[] = CREDENTIAL_PLACEHOLDER;
    bool found = false;
    size_t cursor = 0;
    for (const struct credential *each; (each = policy_next_credential(policy, NULL, &cursor));) {
        const char *value = each->env ? getenv(each->env) : NULL;
        size_t size = value ? strlen(value) : 0;
        if (size >= MIN_SOUGHT_BYTES)
            found |= replace_all(text, value, placeholder);
        if (size >= 2 * (size_t)TAIL_BYTES)
            found |= replace_all(text, value + size - TAIL_BYTES,
                                 placeholder + strlen(placeholder) - TAIL_BYTES);
    }
    return found;
}

/* `given` lists the names that are in `variables`. The first value for a name stays. */
static void give(struct buf *variables, struct buf *given, const char *name, const char *value)
{
    if (paths_have(given, name))
        return;
    paths_add(given, name);
    buf_printf(variables, "%s=%s%c", name, value, '\0');
}

static void give_own(const struct policy *policy, const char *home, struct buf *variables,
                     struct buf *given)
{
    size_t cursor = 0;
    for (const struct credential *each; (each = policy_next_credential(policy, NULL, &cursor));) {
        if (each->env)
            give(variables, given, each->env, CREDENTIAL_PLACEHOLDER);
        for (const char *const *name = shipped_key_variables(each); *name; name++)
            give(variables, given, *name, CREDENTIAL_PLACEHOLDER);
        /* AWS's clients stop at a profile that they cannot find, and its files are hidden. */
        if (each->aws_services && !paths_have(given, "AWS_PROFILE"))
            paths_add(given, "AWS_PROFILE");
    }
    const struct access *entry;
    for (size_t i = 0; (entry = policy_access(policy, i)); i++) {
        char path[PATH_MAX];
        if (entry->kind == ACCESS_SET_ENV)
            give(variables, given, entry->value,
                 strncmp(entry->text, "~/", 2) == 0 ? agents_expand(path, entry->text, home)
                                                    : entry->text);
    }
}

void environment_make(const struct policy *policy, const struct layout *layout,
                      struct buf *variables, struct buf *removed)
{
    const struct buf *kept = &layout->kept_variables;
    struct buf given = {0}, value = BUF_SECRET, copy = BUF_SECRET;
    give_own(policy, layout->home, variables, &given);
    for (char **entry = environ; *entry; entry++) {
        if (is_listed(&given, *entry) || is_listed(removed, *entry) ||
            is_proxy_setting(kept, *entry))
            continue;
        int name_size = (int)strcspn(*entry, "=");
        buf_clear(&value);
        buf_append_text(&value, *entry + name_size);
        environment_blank(policy, &value);
        buf_clear(&copy);
        buf_printf(&copy, "%.*s%s", name_size, *entry, buf_text(&value));
        if (is_listed(kept, *entry) || !secret_in_variable(buf_text(&copy)))
            paths_add(variables, buf_text(&copy));
        else
            buf_printf(removed, "%.*s%c", name_size, *entry, '\0');
        variables->failed |= value.failed || copy.failed || given.failed || removed->failed;
    }
    buf_free(&given);
    buf_free(&value);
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
