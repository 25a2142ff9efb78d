/* postern log: the audit log, for a person. */
#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "audit/format.h"
#include "cli/client/client.h"
#include "cli/commands.h"
#include "cli/common/print.h"
#include "cli/log/record.h"
#include "cli/log/show.h"
#include "cli/log/totals.h"
#include "supervisor/audit_file.h"
#include "sys/log.h"

struct view {
    const struct options *options;
    struct filter filter;
    json_t *summary;
    enum totals_format format;
    bool coloured, filtered;
    uint64_t skipped;
};

static bool is_later(const struct timespec *a, const struct timespec *b)
{
    return a->tv_sec != b->tv_sec ? a->tv_sec > b->tv_sec : a->tv_nsec > b->tv_nsec;
}

static int on_sandbox_line(void *name, const struct line *line)
{
    if (!*field_text(line->record, "sandbox"))
        return 0;
    if (field_is(line->record, "sandbox", *(const char **)name))
        *(const char **)name = NULL;
    return -ECANCELED;
}

/* A run has one sandbox, so the first record that names any decides. */
static bool is_log_of(const char *path, const char *sandbox)
{
    if (sandbox)
        (void)reader_read_files((struct text_list){&path, 1}, false, on_sandbox_line,
                                (void *)&sandbox);
    return !sandbox;
}

static bool find_latest_run(const char *sandbox, struct buf *path)
{
    struct buf directory = {0};
    audit_file_runs_dir(&directory);
    DIR *logs = opendir(buf_text(&directory));
    struct timespec latest = {0};
    for (const struct dirent *entry; logs && (entry = readdir(logs));) {
        struct stat status;
        if (fnmatch("run-*.jsonl", entry->d_name, 0) != 0 ||
            fstatat(dirfd(logs), entry->d_name, &status, 0) < 0 ||
            !is_later(&status.st_mtim, &latest))
            continue;
        struct buf file = {0};
        buf_printf(&file, "%s/%s", buf_text(&directory), entry->d_name);
        if (is_log_of(buf_text(&file), sandbox)) {
            latest = status.st_mtim;
            buf_clear(path);
            buf_append_text(path, buf_text(&file));
        }
        buf_free(&file);
    }
    if (logs)
        closedir(logs);
    buf_free(&directory);
    return buf_size(path) > 0;
}

static int find_log(const char *state_dir, const char *sandbox, struct buf *path)
{
    int fd = client_find(state_dir, sandbox);
    if (!state_dir && fd == -ESRCH && find_latest_run(sandbox, path))
        return 0;
    /* The log of a daemon still has the guests that are gone. */
    if (!state_dir && fd == -ESRCH && sandbox)
        fd = client_find(NULL, NULL);
    if (!state_dir && fd == -ESRCH)
        log_msg("found no running postern, and no run's log%s; name a file",
                sandbox ? " with that sandbox" : "");
    else if (fd == -ESRCH)
        log_msg("no postern is running with the state directory %s; name a file", state_dir);
    struct message reply = {0};
    if (fd < 0 || client_call(fd, "status", &reply))
        return -ESRCH;
    buf_append_text(path, field_text(json_object_get(reply.body, "log"), "path"));
    message_free(&reply);
    if (buf_size(path) == 0)
        log_msg("the daemon logs to its standard output; pipe that into `postern log -`");
    return buf_size(path) ? 0 : -ESRCH;
}

static bool is_event(const char *text)
{
    for (enum audit_event event = 0; event <= AUDIT_TAMPER; event++)
        if (strcmp(text, audit_event_name(event)) == 0)
            return true;
    return false;
}

static bool is_reason(const char *text)
{
    for (enum reason reason = REASON_NONE + 1; reason < REASON_COUNT; reason++)
        if (strcmp(text, reason_name(reason)) == 0)
            return true;
    return false;
}

/* A misspelt filter would show nothing, which reads as "nothing happened". */
static const char *find_invalid(struct text_list choices, bool (*is_valid)(const char *text))
{
    for (size_t i = 0; i < choices.count; i++)
        if (!is_valid(choices.items[i]))
            return choices.items[i];
    return NULL;
}

/* Returns zero or an exit status. */
static int make_filter(struct filter *filter, const struct options *options)
{
    *filter = (struct filter){.hosts = options->hosts,
                              .sandboxes = options->sandboxes,
                              .events = options->events,
                              .reasons = options->reasons,
                              .denied = options->denied};
    const char *bad = find_invalid(filter->hosts, filter_is_host);
    if (bad)
        return options_misused(options, "--host %s: expected a name, *.NAME or an address", bad);
    if ((bad = find_invalid(filter->events, is_event)))
        return options_misused(options,
                               "--event %s: expected connect, request, close, dns, packet, "
                               "policy, control or tamper",
                               bad);
    if ((bad = find_invalid(filter->reasons, is_reason)))
        return options_misused(options, "--reason %s: expected one such as not-allowed", bad);
    char *end = NULL;
    if (options->conn && (!(filter->conn = strtoull(options->conn, &end, 10)) || *end))
        return options_misused(options, "--conn %s: expected a record's `conn`", options->conn);
    if (options->since && filter_parse_time(filter->since, options->since, time(NULL)))
        bad = options->since;
    if (options->until && filter_parse_time(filter->until, options->until, time(NULL)))
        bad = options->until;
    if (bad)
        return options_misused(options, "'%s' is no time: write 10m, 2h, 1d or 2026-12-25T09:30",
                               bad);
    return 0;
}

/* Returns zero or an exit status. */
static int choose_format(enum totals_format *format, const struct options *options)
{
    static const char *const names[] = {"text", "json", "markdown"};
    *format = options->json ? TOTALS_JSON : TOTALS_TEXT;
    if (!options->format)
        return 0;
    if (!options->summary || options->json)
        return options_misused(options, "--format goes with --summary, and without --json");
    for (*format = 0; *format < COUNT_OF(names); ++*format)
        if (strcmp(options->format, names[*format]) == 0)
            return 0;
    return options_misused(options, "--format %s: expected text, json or markdown",
                           options->format);
}

static int on_line(void *context, const struct line *line)
{
    struct view *view = context;
    const struct options *options = view->options;
    if (!line->record && (view->filtered || options->json || options->summary || !line->size)) {
        view->skipped += !line_is_message(line);
        return 0;
    }
    if (!filter_takes(&view->filter, line->record))
        return 0;
    if (options->summary)
        return totals_add(view->summary, line->record);
    struct buf text = {0};
    if (options->json) {
        append_json(&text, line->record, JSON_COMPACT);
        buf_append_text(&text, "\n");
    } else {
        show_line(&text, line, view->coloured);
    }
    return print_buf(&text);
}

static int show(struct view *view, struct text_list paths)
{
    const struct options *options = view->options;
    int error = reader_read_files(paths, options->follow, on_line, view);
    if (!error && options->summary) {
        struct buf text = {0};
        totals_write(&text, view->summary, view->format, view->coloured);
        error = print_buf(&text);
    }
    if (view->skipped)
        log_msg("lines left out because they are no records: %llu; see `postern log verify`",
                (unsigned long long)view->skipped);
    return error;
}

int command_log(const struct options *options)
{
    if (options->follow && options->summary)
        return options_misused(options, "--summary needs the log's end, and --follow has none");
    if (options->state_dir && options->operand_count)
        return options_misused(options, "give a file or --state-dir, not both");
    struct view view = {.options = options, .coloured = print_wants_colour()};
    int status = make_filter(&view.filter, options);
    if (status || (status = choose_format(&view.format, options)))
        return status;
    view.filtered = !filter_takes(&view.filter, NULL) || options->until;
    view.summary = json_object();

    struct buf path = {0};
    const char *sandbox = options->sandboxes.count ? options->sandboxes.items[0] : NULL;
    int error = 0;
    if (options->operand_count)
        error = show(&view, (struct text_list){(const char *const *)options->operands,
                                               options->operand_count});
    else if (!(error = find_log(options->state_dir, sandbox, &path)))
        error = show(&view, (struct text_list){(const char *[]){buf_text(&path)}, 1});
    buf_free(&path);
    json_decref(view.summary);
    if (error == -ENOENT)
        return EXIT_USAGE;
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
