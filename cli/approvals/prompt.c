/*
 * postern approvals --watch. A workload chooses when its requests come and go, so it could time one
 * to meet an answer that was meant for another. Each question therefore has a number of its own,
 * drawn as it is shown, and only an answer with that number counts.
 */
#include <ctype.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "base/random.h"
#include "cli/approvals/approvals.h"
#include "cli/client/client.h"
#include "cli/common/print.h"

enum {
    REFRESH_MS = 250,
    ANSWER_WITHIN_MS = 1000,
    HOUR_MS = 3600 * 1000,
    NUMBER_MIN = 100,
    NUMBER_COUNT = 900,
    LINE_SIZE = 4096, /* a terminal's longest */
};

struct prompt {
    const char *state_dir, *sandbox;
    struct broadcast last;
    size_t silent; /* instances that failed in it */
    json_t *shown; /* the request in question, if any */
    unsigned number;
    bool said_waiting;
};

static void ask(const struct prompt *prompt)
{
    /* A long request may have pushed its own beginning off the screen. */
    held_print_summary(prompt->shown);
    unsigned number = prompt->number;
    if (field_is(prompt->shown, "kind", "host"))
        printf(":\n'y %u' once, 'h %u' for an hour, 'r %u' for this run, 'n %u' never\n> ", number,
               number, number, number);
    else
        printf(": 'y %u' approves, 'n %u' rejects\n> ", number, number);
}

static void show(struct prompt *prompt, json_t *request)
{
    unsigned last = prompt->number;
    while (prompt->number == last)
        prompt->number = NUMBER_MIN + random_below(NUMBER_COUNT);
    prompt->shown = json_incref(request);
    prompt->said_waiting = false;
    puts("\a");
    held_print(request);
    fflush(stdout);
    tcflush(STDIN_FILENO, TCIFLUSH);
    ask(prompt);
}

static void forget(struct prompt *prompt)
{
    json_decref(prompt->shown);
    prompt->shown = NULL;
}

static bool still_waits(const json_t *request, const json_t *requests)
{
    const json_t *id = json_object_get(request, "id");
    for (size_t i = 0; i < json_array_size(requests); i++)
        if (json_equal(id, json_object_get(json_array_get(requests, i), "id")))
            return true;
    return false;
}

static void report_new_failures(struct prompt *prompt, const struct broadcast *broadcast)
{
    size_t silent = 0;
    broadcast_each (response, broadcast)
        silent += response->error && response->error != -ENOENT;
    if (silent > prompt->silent) {
        putchar('\n');
        fflush(stdout);
        (void)broadcast_check(broadcast);
    }
    prompt->silent = silent;
}

static void refresh(struct prompt *prompt)
{
    struct broadcast broadcast = {.state_dir = prompt->state_dir,
                                  .request = client_make_request("approvals", prompt->sandbox),
                                  .timeout_ms = ANSWER_WITHIN_MS,
                                  .earlier = &prompt->last};
    broadcast_run(&broadcast);
    broadcast_free(&prompt->last);
    prompt->last = broadcast;
    json_t *requests = held_gather(&prompt->last);
    report_new_failures(prompt, &prompt->last);

    if (prompt->shown && !still_waits(prompt->shown, requests)) {
        puts(prompt->silent ? "\nThat request is no longer listed."
                            : "\nThat request has lapsed, or was decided elsewhere.");
        forget(prompt);
    }
    if (!prompt->shown && json_array_size(requests) > 0)
        show(prompt, json_array_get(requests, 0));
    if (!prompt->shown && !prompt->said_waiting) {
        puts("Waiting for requests. Ctrl-D ends this.");
        prompt->said_waiting = true;
    }
    json_decref(requests);
}

/* Letter case and spaces do not matter. */
static void normalise(char *line)
{
    char *out = line;
    for (; *line; line++)
        if (!isspace((unsigned char)*line))
            *out++ = (char)tolower((unsigned char)*line);
    *out = '\0';
}

static void take_answer(struct prompt *prompt, char *line)
{
    char number[16];
    snprintf(number, sizeof number, "%u", prompt->number);
    normalise(line);
    bool is_host = field_is(prompt->shown, "kind", "host");
    struct held_answer answer = {.approve = line[0] != 'n'};
    if (is_host && line[0] != 'y')
        answer.lasts_ms = line[0] == 'h' ? HOUR_MS : DURATION_OF_RUN_MS;
    const char *id = json_string_value(json_object_get(prompt->shown, "id"));
    if (!id || !line[0] || !strchr(is_host ? "yhrn" : "yn", line[0]) ||
        strcmp(line + 1, number) != 0) {
        puts("Nothing was decided.");
        ask(prompt);
        return;
    }
    const char *dir = field_text(prompt->shown, "state_dir");
    json_t *request = held_decide(*dir ? dir : prompt->state_dir, id, answer);
    if (request)
        held_print_decision(request, answer);
    json_decref(request);
    forget(prompt);
}

/* Returns false at the end of input. */
static bool await_answer(struct prompt *prompt)
{
    fflush(stdout);
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    if (poll(&input, 1, REFRESH_MS) <= 0)
        return true;
    char line[LINE_SIZE + 1];
    ssize_t size = read(STDIN_FILENO, line, LINE_SIZE);
    if (size <= 0)
        return false;
    line[size] = '\0';
    if (prompt->shown)
        take_answer(prompt, line);
    return true;
}

void prompt_run(const char *state_dir, const char *sandbox)
{
    struct prompt prompt = {.state_dir = state_dir, .sandbox = sandbox};
    do
        refresh(&prompt);
    while (await_answer(&prompt));
    broadcast_free(&prompt.last);
    forget(&prompt);
    putchar('\n');
}
