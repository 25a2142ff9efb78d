/* `postern verify`: all that can be wrong with the command is found before the first probe. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/common/print.h"
#include "cli/verify/verifier.h"
#include "sys/files.h"
#include "sys/log.h"

static bool is_same_file(const char *path, const char *other)
{
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

/* Returns zero or an exit status. */
static int check_report(const struct options *options, const char *path)
{
    if (!report_format_of(path))
        return options_misused(options, "--report %s: the name must end in .json, .xml or .html",
                               path);
    if (options->plan && is_same_file(path, options->plan))
        return options_misused(options, "--report %s would overwrite the plan", path);
    int error = file_check_replace(path);
    if (error < 0)
        log_msg("cannot write %s: %s", path, strerror(-error));
    return error < 0 ? EXIT_USAGE : 0;
}

static bool load_plan(struct verify_plan *plan, const char *path)
{
    bool piped = strcmp(path, "-") == 0;
    const char *name = piped ? "standard input" : path;
    struct buf text = {0}, cause = {0};
    int error = piped ? file_read_to_end(STDIN_FILENO, PLAN_MAX_BYTES, &text)
                      : file_read(path, PLAN_MAX_BYTES, &text);
    if (error < 0 && error != -EFBIG)
        log_msg("%s: cannot read the plan: %s", name, strerror(-error));
    else if ((error = plan_parse(plan, name, &text, &cause)) < 0)
        log_msg("%s", buf_text(&cause));
    buf_free(&text);
    buf_free(&cause);
    return error == 0;
}

static bool save(const struct report *report, const char *path)
{
    mode_t mask = umask(0);
    umask(mask);
    struct buf text = {0};
    report_format_of(path)(&text, report);
    int error = file_replace(path, &text, 0666 & ~mask);
    if (error < 0)
        log_msg("cannot write %s: %s", path, strerror(-error));
    buf_free(&text);
    return error == 0;
}

static bool show(const struct report *report, bool as_json)
{
    struct buf text = {0};
    if (as_json)
        report_json(&text, report);
    else
        report_table(&text, report, print_wants_colour());
    if (print_buf(&text) == 0)
        return true;
    log_msg("out of memory");
    return false;
}

static int follow_plan(const struct verify_plan *plan, const struct options *options)
{
    struct report report = {
        .plan_path = options->plan ? options->plan : "none",
        .plan_sha256 = plan->sha256,
        .open = plan->open,
        .enter = options->operand_count > 0 ? options->operands : NULL,
        .facts = json_object(),
    };
    list_init(&report.rows);
    /* A probe that cannot start is reported too, so that no earlier report stands for this one. */
    bool complete = verify_run(&report, plan, options->state_dir) == 0;
    bool passes = complete && report_passes(&report);
    for (size_t i = 0; complete && i < options->reports.count; i++)
        passes &= save(&report, options->reports.items[i]);
    if (complete)
        passes &= show(&report, options->json);
    else
        log_msg("out of memory");
    report_free(&report);
    return passes ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_verify(const struct options *options)
{
    if (options->example) {
        if (options->plan || options->reports.count || options->json || options->state_dir ||
            options->operand_count)
            return options_misused(options, "--example goes alone");
        fputs(plan_example, stdout);
        return EXIT_SUCCESS;
    }
    if (!options->plan && !options->operand_count)
        return options_misused(options, "--plan is required, and --example prints one");
    for (size_t i = 0; i < options->reports.count; i++)
        if (check_report(options, options->reports.items[i]))
            return EXIT_USAGE;

    struct verify_plan plan = {.timeout_ms = PLAN_TIMEOUT_MS};
    int status = EXIT_USAGE;
    if (!options->plan)
        log_msg("without --plan, only the sandbox's identity is checked, and not its network");
    if (!options->plan || load_plan(&plan, options->plan))
        status = follow_plan(&plan, options);
    plan_free(&plan);
    return status;
}
