/* The command line. The tables in main.c drive dispatch, option parsing and help. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/macros.h"
#include "supervisor/supervisor.h"

enum {
    EXIT_USAGE = 2,        /* a usage or policy error */
    EXIT_RUN_FAILURE = 125 /* any failure of `run` itself */
};

/* The values of an option that repeats. */
struct option_list {
    const char **items;
    size_t count;
};

/* Strings point into argv. What was not given is zero. */
struct options {
    const struct command *command;
    const char *policy, *audit, *state_dir, *run_as, *metrics, *method, *address, *policy_dir;
    const char *ca_cert, *ca_key, *approval_timeout;
    const char *trust_dir, *name, *sandbox, *duration;
    bool watch;
    struct option_list allow, resolver, expose, publish, fail_on;
    struct option_list write, read, hide, keep_env;
    struct option_list match_user, match_cgroup, interface, except_user;
    struct option_list http, https, dns, udp, zone, addresses;
    const char *cert, *key;
    bool observe, all, json, prompt, reset;
    struct option_list hosts, sandboxes, events, reasons; /* what to take of a log */
    const char *conn, *since, *until, *head;
    bool follow, denied, summary, partial;
    const char *plan;
    struct option_list reports;
    bool example;
    char **operands; /* ends with NULL */
    size_t operand_count;
};

enum option_kind {
    OPTION_FLAG,  /* a bool */
    OPTION_VALUE, /* a string, given at most once */
    OPTION_LIST,  /* an option_list */
};

struct option_spec {
    const char *name, *value_name;
    enum option_kind kind;
    size_t offset; /* in struct options */
    const char *help;
};

struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *operands, *summary;
    const struct option_spec *const *options; /* ends with NULL */
    size_t max_operands;
    bool wraps_command; /* options end at the first operand */
    int usage_status;
};

/* NULL if there is no such command. */
const struct command *command_find(const char *name);
void command_print_help(const struct command *command);

/* Says what is wrong and where the help is. Returns the command's exit status for that. */
int command_misused(const char *name, const char *format, ...) PRINTF_LIKE(2, 3);

/*
 * Parses a command's arguments; argv[0] is its name. After --help or a usage error, which it has
 * printed, it returns false with the exit status in `*status` and nothing to free.
 */
bool options_parse(struct options *options, int argc, char **argv, int *status);
void options_free(struct options *options);

/* A value of --publish. Says why it fails. */
int options_parse_publish(uint16_t *host, uint16_t *inside, const char *text);

/* The settings that `run` and `daemon` share. */
struct supervisor_config options_instance(const struct options *options);

/* Parses, calls `action` and frees. Returns the exit status. */
int options_apply(int argc, char **argv, int (*action)(const struct options *options));

/* Each takes its own name as argv[0], and returns the exit status. */
int command_run(int argc, char **argv);
int command_daemon(int argc, char **argv);
int command_guard(int argc, char **argv);
int command_check(int argc, char **argv);
int command_surface(int argc, char **argv);
int command_status(int argc, char **argv);
int command_approvals(int argc, char **argv);
int command_decide(int argc, char **argv); /* approve and reject */
int command_budgets(int argc, char **argv);
int command_log(int argc, char **argv);
int command_log_verify(int argc, char **argv);
int command_learn(int argc, char **argv);
int command_verify(int argc, char **argv);
int command_ca(int argc, char **argv);
int command_canary(int argc, char **argv);
int command_down(int argc, char **argv);
int command_reload(int argc, char **argv);
int command_accept(int argc, char **argv);
int command_kill(int argc, char **argv);
int command_resume(int argc, char **argv);
int command_allow(int argc, char **argv);
