/* What the command of a `run` that started here could write, and what it would not see. */
#include "cli/run/files.h"
#include "base/text.h"
#include "cli/run/environment.h"
#include "cli/run/summary.h"
#include "cli/surface/surface.h"

static const char *const keys[SUMMARY_GROUPS] = {
    [SUMMARY_WRITABLE] = "writable", [SUMMARY_TEMPORARY] = "temporary",
    [SUMMARY_CACHES] = "caches",     [SUMMARY_READ_ONLY] = "read_only",
    [SUMMARY_HIDDEN] = "hidden",     [SUMMARY_PRIVATE] = "private",
};

/* Frees `list`. */
static bool add_list(json_t *files, const char *key, struct buf *list)
{
    json_t *array = json_array();
    bool failed = list->failed;
    paths_each (each, list) {
        struct buf text = {0};
        text_escape(&text, each, strlen(each));
        failed |= text.failed || json_array_append_new(array, json_string(buf_text(&text))) < 0;
        buf_free(&text);
    }
    buf_free(list);
    return json_object_set_new(files, key, array) == 0 && !failed;
}

json_t *surface_files(const struct policy *policy, const struct options *options)
{
    struct run_files files = {0};
    struct buf list = {0};
    json_t *report = json_object();
    bool whole = run_files_plan(&files, options, policy, NULL) == 0;
    for (enum summary_group group = 0; whole && group < SUMMARY_GROUPS; group++) {
        summary_list(&files.layout, group, &list);
        whole = add_list(report, keys[group], &list);
    }
    struct buf variables = BUF_SECRET;
    environment_make(policy, &files.layout, &variables, &list);
    buf_free(&variables);
    whole &= add_list(report, "removed_variables", &list);
    whole &= add_list(report, "kept_variables", &files.layout.kept_variables);
    run_files_close(&files);
    if (whole)
        return report;
    json_decref(report);
    return NULL;
}
