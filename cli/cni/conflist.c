#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/cni/install.h"
#include "cli/cni/plugin.h"
#include "cli/common/json.h"
#include "sys/files.h"
#include "sys/log.h"
#include "sys/path.h"

static bool is_configuration(const char *name)
{
    return text_matches_any(name, (const char *[]){"*.conflist", "*.conf", "*.json", NULL});
}

/* Returns whether the list had it. */
static bool take_out(json_t *plugins)
{
    size_t before = json_array_size(plugins);
    for (size_t i = before; i-- > 0;)
        if (field_is(json_array_get(plugins, i), "type", CNI_TYPE))
            json_array_remove(plugins, i);
    return json_array_size(plugins) < before;
}

static int save(const json_t *list, const char *path, const char *original)
{
    struct stat status;
    struct buf text = {0};
    append_json(&text, list, JSON_INDENT(2));
    buf_append_text(&text, "\n");
    errno = stat(original, &status) < 0 ? errno : -file_replace(path, &text, status.st_mode & 0666);
    int error = errno ? cannot("write %s", path) : 0;
    buf_free(&text);
    return error;
}

/* A file with a single plugin can have no other, so a list takes its place. */
static int add_to(json_t *config, const char *path, json_t *plugin)
{
    bool is_list = json_object_get(config, "plugins");
    json_t *list =
        is_list ? json_deep_copy(config)
                : json_pack("{sO* sO* s[O]}", "cniVersion", json_object_get(config, "cniVersion"),
                            "name", json_object_get(config, "name"), "plugins", config);
    json_t *plugins = json_object_get(list, "plugins");
    take_out(plugins);
    int error = json_array_append(plugins, plugin) ? -EAGAIN : 0;
    if (!error && !json_equal(list, config)) {
        struct buf name = {0};
        buf_printf(&name, "%.*s.conflist", (int)(strrchr(path, '.') - path), path);
        if (!(error = save(list, buf_text(&name), path)))
            log_msg("added the plugin to %s", buf_text(&name));
        if (!error && strcmp(buf_text(&name), path) != 0 && unlink(path) < 0)
            error = cannot("remove %s", path);
        buf_free(&name);
    }
    json_decref(list);
    return error;
}

int cni_conflist_add(const char *conf_dir, const char *state_dir)
{
    char first[NAME_MAX + 1] = "", path[PATH_MAX];
    DIR *listing = opendir(conf_dir);
    if (!listing)
        return cannot("read %s", conf_dir);
    for (const struct dirent *entry; (entry = listing_next(listing));)
        if (is_configuration(entry->d_name) && (!*first || strcmp(entry->d_name, first) < 0))
            memcpy(first, entry->d_name, strlen(entry->d_name) + 1);
    /* One that is not JSON may be half written. */
    json_t *config = *first ? json_load_file(path_join(path, conf_dir, first), 0, NULL) : NULL;
    json_t *plugin = json_pack("{ss ss s{sb}}", "type", CNI_TYPE, "stateDir", state_dir,
                               "capabilities", CNI_ANNOTATIONS, true);
    int error = json_is_object(config) ? add_to(config, path, plugin) : -EAGAIN;
    json_decref(config);
    json_decref(plugin);
    return error;
}

int cni_conflist_remove(const char *conf_dir)
{
    DIR *listing = opendir(conf_dir);
    if (!listing)
        return cannot("read %s", conf_dir);
    int error = 0;
    for (const struct dirent *entry; (entry = listing_next(listing));) {
        char path[PATH_MAX];
        path_join(path, conf_dir, entry->d_name);
        json_t *list = is_configuration(entry->d_name) ? json_load_file(path, 0, NULL) : NULL;
        if (!error && take_out(json_object_get(list, "plugins")) &&
            !(error = save(list, path, path)))
            log_msg("removed the plugin from %s", path);
        json_decref(list);
    }
    return error;
}
