#include "wire/git_config.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>

#include "base/text.h"

#define BLANKS " \t\r"

// clang-format off
static const char *const harmless_keys[] = {
    "user.name", "user.email",
    "branch.*.merge", "branch.*.rebase", "branch.*.description", "branch.*.*-merge-base",
    "submodule.active", "submodule.*.active",
    "core.repositoryformatversion", "core.bare", "core.filemode", "core.logallrefupdates",
    "core.autocrlf", "core.eol", "core.ignorecase",
    "pull.rebase", "pull.ff", "push.default", "push.autosetupremote",
    "commit.gpgsign", "tag.gpgsign", "init.defaultbranch", "advice.*", "color.*", "gc.auto",
    "lfs.repositoryformatversion", "lfs.*.access", NULL,
};
// clang-format on

static const char *const branch_remote_keys[] = {"branch.*.remote", "branch.*.pushremote", NULL};

static bool append_byte(char *out, size_t *size, size_t room, int byte)
{
    if (*size + 1 >= room)
        return false;
    out[(*size)++] = (char)byte;
    out[*size] = '\0';
    return true;
}

static bool read_name(struct git_config *config, size_t *size, const char *punctuation)
{
    size_t start = *size;
    for (; isalnum((unsigned char)*config->at) || (*config->at && strchr(punctuation, *config->at));
         config->at++)
        if (!append_byte(config->key, size, sizeof config->key,
                         tolower((unsigned char)*config->at)))
            return false;
    return *size > start;
}

static bool read_section(struct git_config *config)
{
    size_t size = 0;
    config->at++;
    if (!read_name(config, &size, "-.") ||
        !append_byte(config->key, &size, sizeof config->key, '.'))
        return false;
    if (*config->at != ']') {
        config->at += strspn(config->at, BLANKS);
        if (*config->at != '"')
            return false;
        while (*++config->at != '"') {
            config->at += *config->at == '\\';
            if (!*config->at || *config->at == '\n' ||
                !append_byte(config->key, &size, sizeof config->key, *config->at))
                return false;
        }
        if (*++config->at != ']' || !append_byte(config->key, &size, sizeof config->key, '.'))
            return false;
    }
    config->at++;
    config->section_size = size;
    return true;
}

static bool read_value(struct git_config *config)
{
    static const char escapes[] = "ntb\\\"", escaped[] = "\n\t\b\\\"";
    size_t size = 0, kept = 0; /* `kept` is `size` without trailing blanks */
    bool quoted = false;
    for (config->at += strspn(config->at, BLANKS); *config->at && *config->at != '\n';
         config->at++) {
        char byte = *config->at;
        if (!quoted && (byte == '#' || byte == ';'))
            break;
        bool blank = !quoted && strchr(BLANKS, byte);
        if (byte == '"') {
            quoted = !quoted;
            continue;
        }
        if (byte == '\\') {
            if (*++config->at == '\n')
                continue;
            const char *known = *config->at ? strchr(escapes, *config->at) : NULL;
            if (!known)
                return false;
            byte = escaped[known - escapes];
        }
        if (!append_byte(config->value, &size, sizeof config->value, byte))
            return false;
        kept = blank ? kept : size;
    }
    config->value[kept] = '\0';
    return !quoted;
}

int git_config_next(struct git_config *config)
{
    for (;;) {
        config->at += strspn(config->at, BLANKS "\n");
        if (!*config->at)
            return 0;
        if (*config->at == '#' || *config->at == ';')
            config->at += strcspn(config->at, "\n");
        else if (*config->at != '[')
            break;
        else if (!read_section(config))
            return -EINVAL;
    }
    size_t size = config->section_size;
    if (!size || !isalpha((unsigned char)*config->at) || !read_name(config, &size, "-"))
        return -EINVAL;
    config->at += strspn(config->at, BLANKS);
    if (*config->at == '=') {
        config->at++;
        return read_value(config) ? 1 : -EINVAL;
    }
    strcpy(config->value, "true");
    return !*config->at || *config->at == '\n' ? 1 : -EINVAL;
}

/* Git takes a branch's remote for a URL or path, unless it is the name of a configured remote. */
static bool names_remote(const struct buf *remotes, const char *name)
{
    struct buf line = {0};
    buf_printf(&line, "\nremote.%s.url\n", name);
    bool found = !line.failed && !strchr(name, '\n') &&
                 memmem(buf_data(remotes), buf_size(remotes), buf_data(&line), buf_size(&line));
    buf_free(&line);
    return found || strcmp(name, ".") == 0;
}

static bool list_harmful(const char *text, const char *const *extra_keys, struct buf *settings)
{
    struct buf remotes = {0};
    struct git_config config = {.at = text};
    while (git_config_next(&config) > 0)
        if (fnmatch("remote.*.url", config.key, 0) == 0)
            buf_printf(&remotes, "\n%s\n", config.key);
    int result;
    for (config = (struct git_config){.at = text}; (result = git_config_next(&config)) > 0;) {
        if (text_matches_any(config.key, harmless_keys) ||
            text_matches_any(config.key, extra_keys) ||
            (text_matches_any(config.key, branch_remote_keys) &&
             names_remote(&remotes, config.value)))
            continue;
        buf_printf(settings, "%s%c%s%c", config.key, '\0', config.value, '\0');
    }
    buf_free(&remotes);
    return result == 0 && !settings->failed;
}

bool git_config_change_is_harmless(struct buf *before, struct buf *after,
                                   const char *const *extra_keys)
{
    /* Git treats NUL and CR specially, and so could see other settings than this parser does. */
    const char *text = buf_text(after);
    if (before->failed || after->failed || strlen(text) != buf_size(after) || strchr(text, '\r'))
        return false;
    struct buf old = {0}, fresh = {0};
    bool same = list_harmful(buf_text(before), extra_keys, &old) &&
                list_harmful(text, extra_keys, &fresh) && buf_size(&old) == buf_size(&fresh) &&
                memcmp(buf_data(&old), buf_data(&fresh), buf_size(&old)) == 0;
    buf_free(&old);
    buf_free(&fresh);
    return same;
}
