/* Parses a command's arguments by its entry in the table of cli/commands.c. */
#pragma once

#include "base/text.h"
#include "supervisor/config.h"

enum {
    EXIT_USAGE = 2,        /* a usage or policy error */
    EXIT_RUN_FAILURE = 125 /* any failure of `run` itself */
};

/* Strings point into argv. What was not given is zero. */
struct options {
    const struct command *command;
    const char *policy, *audit, *state_dir, *run_as, *metrics, *method, *body, *address,
        *policy_dir;
    const char *ca_cert, *ca_key, *approval_timeout;
    const char *trust_dir, *name, *sandbox, *duration, *profile;
    const char *proxy, *no_proxy, *proxy_auth_file;
    const char *credentials_dir, *conf_dir, *bin_dir, *cri_socket, *workers, *drain;
    bool watch, proxy_resolves, pods, hold;
    struct text_list allow, include, resolver, expose, publish, fail_on;
    struct text_list write, read, hide, keep_env;
    struct text_list match_user, match_cgroup, interface, except_user;
    struct text_list http, https, dns, udp, zone, addresses;
    const char *cert, *key;
    bool observe, ask, all, json, prompt, reset;
    struct text_list hosts, sandboxes, events, reasons; /* what to take of a log */
    const char *conn, *since, *until, *head, *format;
    bool follow, denied, summary, partial;
    const char *plan;
    struct text_list reports;
    bool example, help;
    bool fail_on_denial;
    char **operands; /* ends with NULL */
    size_t operand_count;
};

enum option_kind {
    OPTION_FLAG,  /* a bool */
    OPTION_VALUE, /* a string, given at most once */
    OPTION_LIST,  /* a text_list */
};

/* What a shell should offer for an option's value, or for an operand. */
enum value_kind {
    VALUE_TEXT, /* nothing */
    VALUE_FILE,
    VALUE_DIRECTORY,
    VALUE_USER,
    VALUE_INTERFACE,
    VALUE_METHOD,
    VALUE_FRAGMENT,
    VALUE_PROFILE,
    VALUE_FINDING, /* of `surface` */
    VALUE_EVENT,
    VALUE_REASON,
    VALUE_FORMAT,
    VALUE_DURATION,
    VALUE_VARIABLE,
    VALUE_COMMAND, /* a command line, whose options are its own */
};

struct option_spec {
    const char *name, *value_name;
    enum value_kind value_kind;
    enum option_kind kind;
    size_t offset; /* in struct options */
    const char *help;
};

struct command {
    const char *name;
    int (*run)(const struct options *options); /* returns the exit status */
    const char *summary;
    const struct option_spec *const *options; /* ends with NULL */
    const char *operands;                     /* as in the help; "..." in it allows several */
    enum value_kind operand_kind;
    int usage_status;            /* zero for EXIT_USAGE */
    const char *const *examples; /* each follows "postern"; ends with NULL */
};

/* The option that `argument` names, as --NAME or --NAME=VALUE, or NULL. */
const struct option_spec *options_find(const struct command *command, const char *argument);

/*
 * `arguments` ends with NULL, and is reordered. Returns zero, or the exit status for a usage error
 * that it has reported. Free the options either way.
 */
int options_parse(struct options *options, const struct command *command, char **arguments);
void options_free(struct options *options);

/* Says what is wrong and where the help is. Returns the command's exit status for that. */
int options_misused(const struct options *options, const char *format, ...) PRINTF_LIKE(2, 3);

/* `--for run`: as long as a grant may last. None outlasts its instance. */
#define DURATION_OF_RUN_MS (30ULL * 24 * 3600 * 1000)

/* The second is for --for. Each returns zero, or the exit status for an error that it reported. */
int options_read_duration(const struct options *options, const char *name, const char *value,
                          uint64_t *duration_ms);
int options_parse_duration(const struct options *options, uint64_t *duration_ms);

/* A value of --publish. Says why it fails. */
int options_parse_publish(uint16_t *host, uint16_t *inside, const char *text);

enum policy_mode options_mode(const struct options *options);

/* Whether any rules are given, by whichever option. */
bool options_name_policy(const struct options *options);

/* The settings that `run` and `daemon` share. */
struct supervisor_config options_instance(const struct options *options);
