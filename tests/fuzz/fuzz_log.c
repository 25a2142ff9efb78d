/*
 * The input is an audit log, in which "@" with its quotes stands for the hash of the line before.
 * Nothing that is shown has a raw control byte, and what is learned is a valid policy.
 */
#include <sys/param.h>

#include "cli/log/learn.h"
#include "cli/log/show.h"
#include "cli/log/totals.h"
#include "tests/fuzz/fuzz.h"

struct reading {
    struct chain chain;
    struct buf shown;
    json_t *summary;
    struct traffic traffic;
};

static void link_lines(struct buf *log, struct reader input)
{
    char hash[SHA256_HEX_SIZE] = "";
    memset(hash, '0', SHA256_HEX_SIZE - 1);
    while (input.size > 0) {
        struct reader line = take_until(&input, '\n');
        size_t start = buf_size(log);
        bool ended = line.data + line.size < input.data;
        const uint8_t *mark = memmem(line.data, line.size, "\"@\"", 3);
        if (mark) {
            size_t size = (size_t)(mark - line.data) + 1;
            buf_append(log, line.data, size);
            buf_append_text(log, hash);
            reader_take(&line, size + 1);
        }
        buf_append(log, line.data, line.size);
        text_sha256(hash, buf_data(log) + start, buf_size(log) - start);
        buf_append(log, "\n", ended);
    }
}

static int on_line_to_show(void *context, const struct line *line)
{
    struct reading *reading = context;
    chain_add(&reading->chain, line);
    show_line(&reading->shown, line, false);
    return 0;
}

static int on_line_to_study(void *context, const struct line *line)
{
    static const char *const hosts[] = {"*.example.com", "203.0.113.10"};
    static const struct filter filter = {.hosts = {hosts, COUNT_OF(hosts)}, .since = "2026"};
    struct reading *reading = context;
    size_t start = buf_size(&reading->shown);
    on_line_to_show(context, line);
    const uint8_t *row = buf_data(&reading->shown) + start;
    size_t size = buf_size(&reading->shown) - start;
    assert(size > 0 && row[size - 1] == '\n' && is_printable(row, size - 1, ""));

    int error = traffic_add(&reading->traffic, line);
    if (error == 0 && line->record && filter_takes(&filter, line->record))
        error = totals_add(reading->summary, line->record);
    assert(error == 0);
    return 0;
}

static int feed(struct reading *reading, const struct buf *log, size_t step,
                int (*on_line)(void *context, const struct line *line))
{
    struct lines lines = {.position.file = "log", .on_line = on_line, .context = reading};
    int error = 0;
    for (size_t at = 0; error == 0 && at < buf_size(log); at += step)
        error = lines_feed(&lines, buf_data(log) + at, MIN(step, buf_size(log) - at));
    error = error ? error : lines_finish(&lines);
    assert(error == 0 || lines.fault);
    lines_free(&lines);
    chain_finish(&reading->chain);
    return error;
}

static void check_reports(struct reading *reading)
{
    struct buf out = {0}, policy = {0}, cause = {0};
    if (reading->chain.fault != CHAIN_INTACT)
        chain_describe_fault(&out, &reading->chain);
    for (enum totals_format format = 0; format <= TOTALS_MARKDOWN; format++)
        totals_write(&out, reading->summary, format, false);
    assert(is_printable(buf_data(&out), buf_size(&out), "\n"));

    (void)traffic_finish(&reading->traffic);
    json_t *report = learn_report(&reading->traffic);
    learn_write(&policy, report);
    assert(report && is_printable(buf_data(&policy), buf_size(&policy), "\n"));
    assert(learn_validate(buf_text(&policy), &cause) == 0);
    json_decref(report);
    buf_free(&policy);
    buf_free(&out);
}

/* Given the head, even a space that is added to the first record is found. */
static void check_edit_is_found(const struct chain *chain, const struct buf *log)
{
    if (chain->fault != CHAIN_INTACT || chain->torn || chain->messages || buf_data(log)[0] != '{')
        return;
    struct buf edited = {0};
    buf_append_text(&edited, "{ ");
    buf_append(&edited, buf_data(log) + 1, buf_size(log) - 1);
    struct reading reading = {.chain.head = chain->last.hash};
    feed(&reading, &edited, buf_size(&edited), on_line_to_show);
    assert(reading.chain.fault != CHAIN_INTACT);
    buf_free(&reading.shown);
    buf_free(&edited);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buf log = {0};
    link_lines(&log, reader_make(data, size));
    struct reading whole = {.summary = json_object(), .traffic.chain.partial = true}, split = {0};
    int error = feed(&whole, &log, buf_size(&log), on_line_to_study);
    int split_error = feed(&split, &log, 1 + size % 64, on_line_to_show);
    assert(error == split_error && same_bytes(&whole.shown, &split.shown));
    assert(whole.chain.fault == split.chain.fault && whole.chain.records == split.chain.records);
    check_reports(&whole);
    check_edit_is_found(&whole.chain, &log);

    traffic_free(&whole.traffic);
    json_decref(whole.summary);
    buf_free(&whole.shown);
    buf_free(&split.shown);
    buf_free(&log);
    return 0;
}
