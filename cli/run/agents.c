#include "cli/run/agents.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/run/environment.h"
#include "cli/run/layer.h"
#include "supervisor/write_log.h"
#include "sys/files.h"

#define FILE_MAX_BYTES (64 * MIB)

static const struct agent {
    const char *directory;
    const char *variable, *beneath; /* if it is set, the directory is its value and then this */
    const char *api, *login;
    const char *settings[3]; /* that the agent rewrites, in the sandbox and outside */
    const char *home_file;   /* one more, which without the variable is in the home directory */
} agents[] = {
    {"~/.claude",
     "CLAUDE_CONFIG_DIR",
     "",
     "api.anthropic.com",
     ".credentials.json",
     {"settings.json"},
     ".claude.json"},
    {"~/.codex", "CODEX_HOME", "", "api.openai.com", "auth.json", {"config.toml"}, NULL},
    {"~/.gemini",
     "GEMINI_CLI_HOME",
     "/.gemini",
     "generativelanguage.googleapis.com",
     "oauth_creds.json",
     {"settings.json", "trustedFolders.json"},
     NULL},
};

static const char *moved_to(const struct agent *agent)
{
    const char *value = getenv(agent->variable);
    return value && *value == '/' ? value : NULL;
}

char *agents_expand(char out[PATH_MAX], const char *path, const char *home)
{
    for (const struct agent *agent = agents; agent < agents + COUNT_OF(agents); agent++) {
        if (moved_to(agent) && path_within(path, agent->directory) &&
            snprintf(out, PATH_MAX, "%s%s%s", moved_to(agent), agent->beneath,
                     path + strlen(agent->directory)) < PATH_MAX)
            return out;
    }
    return path_expand(out, path, home);
}

static const struct agent *find_agent(const struct layout *layout, const char *directory)
{
    char own[PATH_MAX], real[PATH_MAX];
    for (const struct agent *agent = agents; agent < agents + COUNT_OF(agents); agent++)
        if (path_resolve(real, agents_expand(own, agent->directory, layout->home)) &&
            strcmp(real, directory) == 0)
            return agent;
    return NULL;
}

static void refresh(const struct layout *layout, const struct policy *policy, const char *from,
                    const char *layer, const char *name)
{
    char path[PATH_MAX], host[PATH_MAX], own[PATH_MAX];
    struct stat outside, inside;
    if (!realpath(path_join(path, from, name), host) || stat(host, &outside) ||
        (lstat(path_join(own, layer, name), &inside) == 0 &&
         write_log_time(&inside) >= write_log_time(&outside)))
        return;
    const struct place *place = places_at(&layout->places, host);
    bool is_hidden_login = place->kind == PLACE_HIDDEN && place->origin == ORIGIN_DEFAULT &&
                           strcmp(path_name(host), name) == 0;
    if (place->kind > PLACE_PROTECTED && place->kind != PLACE_COPY && !is_hidden_login)
        return;
    struct buf text = BUF_SECRET;
    if (place->kind == PLACE_COPY)
        buf_append(&text, buf_data(&place->text), buf_size(&place->text));
    else
        text.failed |= file_read_regular(host, FILE_MAX_BYTES, &text) < 0;
    environment_blank(policy, &text);
    if (!text.failed)
        file_replace(own, &text, S_IRUSR | S_IWUSR);
    buf_free(&text);
}

static void drop_comments(struct buf *out, const char *json)
{
    for (bool in_string = false; *json;) {
        const char *end = strncmp(json, "/*", 2) == 0 ? strstr(json + 2, "*/") : NULL;
        size_t size = in_string && json[0] == '\\' && json[1] ? 2 : 1;
        if (!in_string && strncmp(json, "//", 2) == 0) {
            json += strcspn(json, "\n");
        } else if (!in_string && end) {
            json = end + 2;
        } else {
            in_string ^= *json == '"';
            buf_append(out, json, size);
            json += size;
        }
    }
}

/* Gemini CLI has no variable for these, and ignores a system file that root does not own. */
static void configure_gemini(const char *layer, bool has_key)
{
    char path[PATH_MAX];
    struct stat status;
    struct buf text = {0}, plain = {0};
    /* The command may have left a link there. */
    if (lstat(path_join(path, layer, "settings.json"), &status) || !S_ISREG(status.st_mode))
        buf_append_text(&text, "{}");
    else
        file_read_regular(path, FILE_MAX_BYTES, &text);
    drop_comments(&plain, buf_text(&text));
    json_t *settings = json_loads(buf_text(&plain), 0, NULL);
    json_t *own =
        json_pack("{s{sb} s{sb sb}}", "privacy", "usageStatisticsEnabled", false, "general",
                  "enableAutoUpdate", false, "enableAutoUpdateNotification", false);
    if (has_key)
        json_object_set_new(own, "security",
                            json_pack("{s{ss}}", "auth", "selectedType", "gemini-api-key"));
    char *merged =
        json_object_update_recursive(settings, own) ? NULL : json_dumps(settings, JSON_INDENT(2));
    buf_clear(&text);
    buf_append_text(&text, merged ? merged : "");
    if (buf_size(&text))
        file_replace(path, &text, S_IRUSR | S_IWUSR);
    free(merged);
    json_decref(settings);
    json_decref(own);
    buf_free(&text);
    buf_free(&plain);
}

void agents_refresh(const struct layout *layout, const struct policy *policy, const char *directory,
                    const char *layer)
{
    const struct agent *agent = find_agent(layout, directory);
    if (!agent)
        return;
    bool has_key = policy_has_credential(policy, agent->api);
    /* Beside the layer, a log-in is out of sight until a run has no key again. */
    char login[PATH_MAX], aside[PATH_MAX];
    path_join(login, layer, agent->login);
    path_join(aside, layer, "../login");
    if (has_key && rename(login, aside))
        layer_remove(AT_FDCWD, login, NULL, NULL);
    if (!has_key) {
        if (lstat(login, &(struct stat){0}))
            (void)rename(aside, login);
        refresh(layout, policy, directory, layer, agent->login);
    }
    for (const char *const *name = agent->settings; *name; name++)
        refresh(layout, policy, directory, layer, *name);
    if (agent->home_file)
        refresh(layout, policy, moved_to(agent) ? directory : layout->home, layer,
                agent->home_file);
    if (strcmp(agent->directory, "~/.gemini") == 0)
        configure_gemini(layer, has_key);
}
