/*
 * In the directory "policies", a file's copy is named by the hash of its path, and holds that path,
 * a NUL and the text. A file that needs acceptance also has a mark, with the text last shown.
 */
#include "supervisor/acceptance.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "policy/file.h"
#include "policy/report.h"
#include "supervisor/audit_file.h"
#include "supervisor/write_log.h"
#include "sys/files.h"
#include "sys/path.h"
#include "sys/state_dir.h"

#define COPY_MAX_BYTES (POLICY_MAX_BYTES + PATH_MAX)

enum {
    REFUSAL_MAX_BYTES = 3000 /* of changes, so that the advice after them is not cut off */
};

struct record {
    const char *directory;
    char path[PATH_MAX], copy[PATH_MAX], mark[PATH_MAX];
};

const char *acceptance_directory(char out[PATH_MAX])
{
    struct buf logs = {0};
    char runs[RUNS_DIR_SIZE];
    audit_file_runs_dir(&logs);
    bool found = (realpath(buf_text(&logs), out) && access(out, W_OK) == 0) ||
                 (realpath(runs_dir_path(runs), out) && access(out, W_OK) == 0);
    buf_free(&logs);
    return found ? out : NULL;
}

/* False for a pipe or the like, which has no copy. A link at the end of the path is not followed.
 */
static bool find_record(struct record *record, const char *directory, const char *path)
{
    char cwd[PATH_MAX], whole[PATH_MAX], parent[PATH_MAX], key[SHA256_HEX_SIZE], name[128];
    struct stat status;
    record->directory = directory;
    if (stat(path, &status) || !S_ISREG(status.st_mode) ||
        !realpath(path_parent(parent, path_join(whole, getcwd(cwd, PATH_MAX) ? cwd : "", path)),
                  cwd))
        return false;
    path_join(record->path, cwd, strrchr(whole, '/') + 1);
    if (text_sha256(key, record->path, strlen(record->path)))
        return false;
    (void)snprintf(name, sizeof name, "policies/%s", key);
    path_join(record->copy, directory, name);
    (void)snprintf(name, sizeof name, "policies/%s.mark", key);
    path_join(record->mark, directory, name);
    return true;
}

/* Leaves in `text` what follows the path. */
static bool read_copy(const char *file, struct buf *text)
{
    if (file_read_regular(file, COPY_MAX_BYTES, text) || !memchr(buf_data(text), 0, buf_size(text)))
        return false;
    buf_consume(text, strlen((const char *)buf_data(text)) + 1);
    return true;
}

static bool holds(const char *file, const struct buf *text)
{
    struct buf copy = {0};
    bool same = read_copy(file, &copy) && buf_size(&copy) == buf_size(text) &&
                memcmp(buf_data(&copy), buf_data(text), buf_size(text)) == 0;
    buf_free(&copy);
    return same;
}

static int store(const struct record *record, const char *file, const struct buf *text)
{
    char parent[PATH_MAX];
    struct buf contents = {0};
    paths_add(&contents, record->path);
    buf_append(&contents, buf_data(text), buf_size(text));
    mkdir(path_parent(parent, file), S_IRWXU);
    int error = file_replace(file, &contents, S_IRUSR | S_IWUSR);
    buf_free(&contents);
    return error;
}

static int settle(const struct record *record, const struct buf *text)
{
    int error = holds(record->copy, text) ? 0 : store(record, record->copy, text);
    return error || (unlink(record->mark) && errno != ENOENT) ? -EIO : 0;
}

/* A file that is older than its copy, and differs, came there as a directory above it was moved. */
static bool is_doubtful(const struct record *record, const char *path, const struct buf *text)
{
    struct stat file, copy;
    if (holds(record->copy, text))
        return false;
    if (access(record->mark, F_OK) == 0 || stat(path, &file))
        return true;
    bool moved = stat(record->copy, &copy) == 0 && write_log_time(&file) < write_log_time(&copy);
    return write_log_covers(record->directory, path, true, moved ? write_log_time(&copy) : 0);
}

struct reading {
    const char *directory;
    const struct policy *policy;
    bool as_last_used;
};

static int read_file(void *context, const char *path, struct buf *text)
{
    const struct reading *reading = context;
    struct record record;
    const struct policy_file *now = policy_file_at(reading->policy, 0);
    for (size_t i = 1; now && strcmp(now->name, path) != 0; i++)
        now = policy_file_at(reading->policy, i);
    bool has_record = reading->as_last_used && find_record(&record, reading->directory, path);
    if (!has_record || !read_copy(record.copy, text)) {
        buf_clear(text);
        if (!now || (has_record && is_doubtful(&record, path, &now->text)))
            buf_append_text(text, "version: 1\n");
        else
            buf_append(text, buf_data(&now->text), buf_size(&now->text));
    }
    return text->failed ? -ENOMEM : 0;
}

struct listing {
    struct buf *out;
    char sign;
    size_t limit, unlisted;
};

static void on_change(void *context, const char *line)
{
    struct listing *listing = context;
    if (buf_size(listing->out) < listing->limit)
        buf_printf(listing->out, "  %c %s\n", listing->sign, line);
    else
        listing->unlisted++;
}

/* Returns whether `root`, with its includes, means anything else than when it was last used. */
static bool list_changes(const char *directory, const struct policy *policy,
                         const struct policy_file *root, struct listing listing)
{
    struct reading reading = {directory, policy, false};
    struct policy_input input = {.path = root->name, .read = read_file, .context = &reading};
    struct policy *fresh, *old = NULL;
    struct buf ignored = {0};
    policy_parse(&fresh, &input, &ignored);
    reading.as_last_used = true;
    if (policy_parse(&old, &input, &ignored))
        policy_parse(&old, &(struct policy_input){0}, &ignored);
    bool differs = !fresh || !old || strcmp(policy_hash(fresh), policy_hash(old)) != 0;
    if (fresh && old) {
        listing.sign = '+';
        policy_list_changes(fresh, old, on_change, &listing);
        listing.sign = '-';
        policy_list_changes(old, fresh, on_change, &listing);
    }
    if (listing.unlisted)
        buf_printf(listing.out, "  and %zu more changes\n", listing.unlisted);
    policy_unref(fresh);
    policy_unref(old);
    buf_free(&ignored);
    return differs || buf_size(listing.out) > 0;
}

/* Returns nonzero to be counted. */
typedef int record_visitor(const struct record *record, const char *path, const struct buf *text);

static size_t count_files(const char *directory, const struct policy *policy, record_visitor *visit)
{
    size_t count = 0;
    const struct policy_file *file;
    for (size_t i = 0; (file = policy_file_at(policy, i)); i++) {
        struct record record;
        if (find_record(&record, directory, file->name))
            count += visit(&record, file->name, &file->text) != 0;
    }
    return count;
}

static int mark_if_doubtful(const struct record *record, const char *path, const struct buf *text)
{
    if (!is_doubtful(record, path, text))
        return 0;
    store(record, record->mark, text);
    return 1;
}

static int settle_file(const struct record *record, const char *path, const struct buf *text)
{
    (void)path;
    return settle(record, text);
}

static int differs_from_shown(const struct record *record, const char *path, const struct buf *text)
{
    struct stat mark;
    (void)path;
    return stat(record->mark, &mark) == 0 && (size_t)mark.st_size > strlen(record->path) + 1 &&
           !holds(record->mark, text) && !holds(record->copy, text);
}

int acceptance_check(const struct policy *policy, struct buf *cause)
{
    char directory[PATH_MAX];
    if (!policy_file_at(policy, 0) || !acceptance_directory(directory))
        return 0;
    struct buf changes = {0};
    struct listing listing = {&changes, .limit = REFUSAL_MAX_BYTES};
    const struct policy_file *root = NULL;
    bool doubtful = count_files(directory, policy, mark_if_doubtful) > 0, refused = false;
    for (size_t i = 0; doubtful && !refused && (root = policy_root_at(policy, i)); i++)
        refused = list_changes(directory, policy, root, listing);
    if (refused) {
        buf_append_text(cause, "a sandboxed command could have written these changes to the "
                               "policy:\n");
        buf_append_text(cause, buf_text(&changes));
        buf_append_text(cause, "  if they are yours, run `postern accept ");
        text_escape(cause, root->name, strlen(root->name));
        buf_append_text(cause, "`");
    } else {
        count_files(directory, policy, settle_file);
    }
    buf_free(&changes);
    return refused ? -EPERM : 0;
}

int acceptance_give(const struct policy *policy, struct buf *report)
{
    char directory[PATH_MAX];
    if (!acceptance_directory(directory))
        return -ENOENT;
    list_changes(directory, policy, policy_root_at(policy, 0),
                 (struct listing){report, .limit = SIZE_MAX});
    if (count_files(directory, policy, differs_from_shown) > 0 &&
        count_files(directory, policy, mark_if_doubtful) > 0)
        return -EAGAIN;
    return count_files(directory, policy, settle_file) > 0 ? -EIO : 0;
}

static void sweep_copy(const char *directory, const char *copy)
{
    struct buf stored = {0}, text = {0};
    struct record record;
    const char *path = file_read_regular(copy, COPY_MAX_BYTES, &stored) ? "" : buf_text(&stored);
    if (!find_record(&record, directory, path)) {
        if (access(path, F_OK) && errno == ENOENT)
            unlink(copy);
    } else if (file_read_regular(path, POLICY_MAX_BYTES, &text) == 0) {
        if (!is_doubtful(&record, path, &text))
            settle(&record, &text);
        else if (access(record.mark, F_OK))
            store(&record, record.mark, &(struct buf){0});
    }
    buf_free(&stored);
    buf_free(&text);
}

void acceptance_sweep(void)
{
    char directory[PATH_MAX], copies[PATH_MAX], copy[PATH_MAX];
    DIR *listing =
        acceptance_directory(directory) ? opendir(path_join(copies, directory, "policies")) : NULL;
    for (const struct dirent *entry; (entry = listing_next(listing));)
        if (!strchr(entry->d_name, '.'))
            sweep_copy(directory, path_join(copy, copies, entry->d_name));
}
