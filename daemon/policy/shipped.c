#include "policy/shipped.h"

#include <stdio.h>
#include <strings.h>

#include "base/suggest.h"

/* mk/shipped.mk writes these. */
const struct shipped shipped_fragments[] = {
#include "policies.inc"
    {0},
};

const struct shipped shipped_profiles[] = {
#include "profiles.inc"
    {0},
};

const struct shipped *shipped_find(const struct shipped *list, const char *name)
{
    for (; list->name; list++)
        if (strcasecmp(name, list->name) == 0)
            return list;
    return NULL;
}

void shipped_explain(struct buf *out, const struct shipped *list, const char *name)
{
    const char *noun = list == shipped_profiles ? "profile" : "fragment";
    struct suggestion near = {.typed = name};
    for (const struct shipped *each = list; each->name; each++)
        suggest_consider(&near, each->name);
    buf_printf(out, "no %s is named \"%.80s\"%s: ", noun, name, suggest_text(&near, ""));
    if (list == shipped_fragments)
        buf_printf(out, "for a file, write ./%.80s; ", name);
    buf_printf(out, "the %ss are", noun);
    for (const struct shipped *each = list; each->name; each++)
        buf_printf(out, "%s %s", each == list ? "" : ",", each->name);
}

void shipped_expand(struct buf *out, const struct shipped *profile, variable_test *is_set,
                    const void *context)
{
    bool keeps = true, chosen = false;
    for (const char *line = profile->text; *line; line = strchr(line, '\n') + 1) {
        char name[64];
        if (sscanf(line, "#if %63s", name) == 1) {
            keeps = chosen = is_set(context, name);
        } else if (sscanf(line, "#elif %63s", name) == 1) {
            keeps = !chosen && is_set(context, name);
            chosen |= keeps;
        } else if (strncmp(line, "#else\n", 6) == 0) {
            keeps = !chosen;
        } else if (strncmp(line, "#endif\n", 7) == 0) {
            keeps = true;
        } else if (keeps) {
            buf_append(out, line, strcspn(line, "\n") + 1);
        }
    }
}

const char *const *shipped_key_variables(const struct credential *credential)
{
    static const struct {
        const char *host, *header, *variables[3];
    } apis[] = {
        {"api.anthropic.com", "x-api-key", {"ANTHROPIC_API_KEY"}},
        {"api.openai.com", "Authorization", {"OPENAI_API_KEY", "CODEX_API_KEY"}},
        {"generativelanguage.googleapis.com", "x-goog-api-key", {"GEMINI_API_KEY"}},
        {0},
    };
    static const char *const aws[] = {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", NULL};
    if (credential->aws_services)
        return aws;
    size_t i = 0;
    while (apis[i].host && (strcmp(credential->host, apis[i].host) != 0 ||
                            strcasecmp(credential->header, apis[i].header) != 0))
        i++;
    return apis[i].variables;
}
