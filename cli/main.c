/* Every command and option, and the help that is printed from them. */
#include <fcntl.h>
#include <openssl/crypto.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/run/init.h"
#include "helpers/helpers.h"
#include "pki/ca_store.h"
#include "sys/log.h"
#include "worker/worker.h"

#define OPTION(member, name, value_name, kind, help)                           \
    static const struct option_spec option_##member = {name, value_name, kind, \
                                                       offsetof(struct options, member), help}
#define OPTIONS(...) ((const struct option_spec *const[]){__VA_ARGS__, NULL})

OPTION(policy, "policy", "FILE", OPTION_VALUE, "read the policy from FILE");
OPTION(allow, "allow", "RULE", OPTION_LIST, "add a rule, such as example.com");
OPTION(observe, "observe", NULL, OPTION_FLAG, "allow and log what no rule covers");
OPTION(audit, "audit", "FILE", OPTION_VALUE, "append the audit log to FILE");
OPTION(state_dir, "state-dir", "DIR", OPTION_VALUE, "the instance's private directory");
OPTION(name, "name", "NAME", OPTION_VALUE, "the sandbox's name, for --sandbox (default: run)");
OPTION(resolver, "resolver", "ADDR[:PORT]", OPTION_LIST, "ask this DNS server, not resolv.conf's");
OPTION(write, "write", "PATH", OPTION_LIST, "let the command write PATH");
OPTION(read, "read", "PATH", OPTION_LIST, "let the command read PATH, and not write it");
OPTION(hide, "hide", "PATH", OPTION_LIST, "hide PATH from the command");
OPTION(keep_env, "keep-env", "NAME", OPTION_LIST, "pass on a variable that holds a credential");
OPTION(expose, "expose", "PATH", OPTION_LIST, "let the command reach a hidden host socket");
OPTION(publish, "publish", "[HOST_PORT:]PORT", OPTION_LIST,
       "serve the command's PORT on the host's loopback");
OPTION(all, "all", NULL, OPTION_FLAG, "filter everything in this network namespace");
OPTION(except_user, "except-user", "NAME", OPTION_LIST, "leave this user out of --all");
OPTION(match_user, "match-user", "NAME", OPTION_LIST, "filter this user's processes");
OPTION(match_cgroup, "match-cgroup", "PATH", OPTION_LIST, "filter this cgroup's processes");
OPTION(interface, "interface", "PATTERN", OPTION_LIST, "filter the guest on each such interface");
OPTION(policy_dir, "policy-dir", "DIR", OPTION_VALUE,
       "give the sandbox NAME the policy DIR/NAME.yaml");
OPTION(run_as, "run-as", "USER", OPTION_VALUE, "the worker's user (default: postern, else nobody)");
OPTION(metrics, "metrics", "ADDR", OPTION_VALUE,
       "serve /healthz and /metrics on ADDR:PORT or :PORT");
OPTION(ca_cert, "ca-cert", "FILE", OPTION_VALUE, "sign for inspected hosts with this CA");
OPTION(ca_key, "ca-key", "FILE", OPTION_VALUE, "the private key of --ca-cert");
OPTION(trust_dir, "trust-dir", "DIR", OPTION_VALUE,
       "write the files by which a workload trusts the CA to DIR");
OPTION(method, "method", "METHOD", OPTION_VALUE, "the HTTP method of the request");
OPTION(fail_on, "fail-on", "KIND[,KIND]", OPTION_LIST,
       "exit with 1 if any is found, such as writes");
OPTION(address, "address", "IP", OPTION_VALUE, "the address that the name resolves to");
OPTION(approval_timeout, "approval-timeout", "DURATION", OPTION_VALUE,
       "how long a held request waits (default: 2m)");
OPTION(prompt, "watch", NULL, OPTION_FLAG, "ask about each request as it comes");
OPTION(reset, "reset", NULL, OPTION_FLAG, "take back what was spent");
OPTION(sandbox, "sandbox", "NAME", OPTION_VALUE, "only this sandbox");
static const struct option_spec option_instance = {"sandbox", "NAME", OPTION_VALUE,
                                                   offsetof(struct options, sandbox),
                                                   "the instance that has this sandbox"};
OPTION(follow, "follow", NULL, OPTION_FLAG, "wait for new records, also after a rotation");
OPTION(denied, "denied", NULL, OPTION_FLAG, "only denials");
OPTION(hosts, "host", "NAME", OPTION_LIST, "only this name, *.NAME or address");
OPTION(sandboxes, "sandbox", "NAME", OPTION_LIST, "only this sandbox's records");
OPTION(events, "event", "EVENT", OPTION_LIST, "only this event, such as request");
OPTION(reasons, "reason", "REASON", OPTION_LIST, "only this reason, such as observed");
OPTION(conn, "conn", "NUMBER", OPTION_VALUE, "only this connection");
OPTION(since, "since", "TIME", OPTION_VALUE, "only from an age or a UTC time, such as 10m");
OPTION(until, "until", "TIME", OPTION_VALUE, "only before such a time");
OPTION(summary, "summary", NULL, OPTION_FLAG, "print totals by host");
OPTION(head, "head", "HASH", OPTION_VALUE, "a head that was kept, which must be in the chain");
OPTION(partial, "partial", NULL, OPTION_FLAG, "accept an excerpt that begins at any record");
OPTION(watch, "watch", NULL, OPTION_FLAG, "reload whenever a policy file changes");
OPTION(duration, "for", "DURATION", OPTION_VALUE, "how long the grant lasts, such as 10m");
OPTION(plan, "plan", "FILE", OPTION_VALUE, "read the plan from FILE; - is standard input");
OPTION(reports, "report", "FILE", OPTION_LIST, "also write FILE.json, FILE.xml or FILE.html");
OPTION(example, "example", NULL, OPTION_FLAG, "print a commented plan");
OPTION(http, "http", "ADDR:PORT", OPTION_LIST, "answer HTTP here");
OPTION(https, "https", "ADDR:PORT", OPTION_LIST, "answer HTTPS here");
OPTION(cert, "cert", "FILE", OPTION_VALUE, "the certificate chain for --https");
OPTION(key, "key", "FILE", OPTION_VALUE, "the private key of --cert");
OPTION(dns, "dns", "ADDR:PORT", OPTION_LIST, "answer DNS here, over UDP and TCP");
OPTION(udp, "udp", "ADDR:PORT", OPTION_LIST, "echo a probe's datagram here");
OPTION(zone, "zone", "NAME", OPTION_LIST, "resolve this name and all under it");
OPTION(addresses, "address", "IP", OPTION_LIST, "an address by which others reach this host");
OPTION(json, "json", NULL, OPTION_FLAG, "print JSON");

static const struct option_spec *const daemon_options[] = {
    &option_all,
    &option_except_user,
    &option_match_user,
    &option_match_cgroup,
    &option_interface,
    &option_policy,
    &option_policy_dir,
    &option_watch,
    &option_allow,
    &option_observe,
    &option_audit,
    &option_state_dir,
    &option_resolver,
    &option_run_as,
    &option_metrics,
    &option_trust_dir,
    &option_ca_cert,
    &option_ca_key,
    &option_approval_timeout,
    NULL,
};

static const struct command commands[] = {
    {
        .name = "run",
        .run = command_run,
        .operands = "-- COMMAND [ARGUMENT...]",
        .summary = "Run a command that can reach only what the policy allows",
        .options = OPTIONS(&option_policy, &option_allow, &option_observe, &option_audit,
                           &option_state_dir, &option_name, &option_resolver, &option_write,
                           &option_read, &option_hide, &option_keep_env, &option_expose,
                           &option_publish, &option_approval_timeout),
        .max_operands = SIZE_MAX,
        .wraps_command = true,
        .usage_status = EXIT_RUN_FAILURE,
    },
    {
        .name = "daemon",
        .run = command_daemon,
        .summary = "Filter the traffic that leaves a pod, a machine, a user or a VM",
        .options = daemon_options,
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "guard",
        .run = command_guard,
        .summary = "Close egress until a daemon with the same options starts",
        .options = daemon_options,
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "check",
        .run = command_check,
        .operands = "[URL | HOST:PORT]",
        .summary = "Validate a policy, and explain its verdict on a target",
        .options =
            OPTIONS(&option_policy, &option_allow, &option_method, &option_address, &option_json),
        .max_operands = 1,
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "surface",
        .run = command_surface,
        .summary = "List all that a policy leaves reachable, and what can carry data out",
        .options = OPTIONS(&option_policy, &option_allow, &option_observe, &option_write,
                           &option_read, &option_hide, &option_keep_env, &option_expose,
                           &option_publish, &option_fail_on, &option_json),
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "status",
        .run = command_status,
        .summary = "Report whether postern is enforcing",
        .options = OPTIONS(&option_state_dir, &option_sandbox, &option_json),
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "reload",
        .run = command_reload,
        .summary = "Read the policy again, and cut what it now forbids",
        .options = OPTIONS(&option_state_dir, &option_instance, &option_json),
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "accept",
        .run = command_accept,
        .operands = "FILE",
        .summary = "Vouch for a policy that a sandboxed command could have written",
        .options = OPTIONS(NULL),
        .max_operands = 1,
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "allow",
        .run = command_allow,
        .operands = "RULE",
        .summary = "Add a rule for a while",
        .options = OPTIONS(&option_duration, &option_state_dir, &option_sandbox, &option_json),
        .max_operands = 1,
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "kill",
        .run = command_kill,
        .summary = "Cut every connection, and close egress until resume",
        .options = OPTIONS(&option_state_dir, &option_sandbox, &option_json),
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "resume",
        .run = command_resume,
        .summary = "End a kill",
        .options = OPTIONS(&option_state_dir, &option_sandbox, &option_json),
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "approvals",
        .run = command_approvals,
        .summary = "Show the requests that wait for approval",
        .options = OPTIONS(&option_state_dir, &option_sandbox, &option_prompt, &option_json),
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "approve",
        .run = command_decide,
        .operands = "ID",
        .summary = "Release a held request, once",
        .options = OPTIONS(&option_state_dir, &option_json),
        .max_operands = 1,
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "reject",
        .run = command_decide,
        .operands = "ID",
        .summary = "Refuse a held request",
        .options = OPTIONS(&option_state_dir, &option_json),
        .max_operands = 1,
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "budgets",
        .run = command_budgets,
        .summary = "Show each limit and what is spent of it",
        .options = OPTIONS(&option_state_dir, &option_sandbox, &option_reset, &option_json),
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "log",
        .run = command_log,
        .operands = "[FILE...]",
        .summary = "Show the audit log, or its totals by host",
        .options = OPTIONS(&option_follow, &option_denied, &option_hosts, &option_sandboxes,
                           &option_events, &option_reasons, &option_conn, &option_since,
                           &option_until, &option_summary, &option_state_dir, &option_json),
        .max_operands = SIZE_MAX,
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "log verify",
        .run = command_log_verify,
        .operands = "FILE...",
        .summary = "Check that an audit log is as it was written",
        .options = OPTIONS(&option_head, &option_partial, &option_json),
        .max_operands = SIZE_MAX,
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "learn",
        .run = command_learn,
        .operands = "FILE...",
        .summary = "Print the narrowest policy for the traffic in an audit log",
        .options = OPTIONS(&option_sandboxes, &option_json),
        .max_operands = SIZE_MAX,
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "verify",
        .run = command_verify,
        .operands = "[-- ENTER...]",
        .summary = "Probe a sandbox's isolation by a plan, and report the evidence",
        .options = OPTIONS(&option_plan, &option_reports, &option_json, &option_state_dir,
                           &option_example),
        .max_operands = SIZE_MAX,
        .wraps_command = true,
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "canary",
        .run = command_canary,
        .summary = "Answer the probes of verify on a host of yours, and record which arrive",
        .options = OPTIONS(&option_http, &option_https, &option_cert, &option_key, &option_dns,
                           &option_udp, &option_zone, &option_addresses),
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "ca",
        .run = command_ca,
        .summary = "Print the certificate of the CA that signs for inspected hosts",
        .options = OPTIONS(&option_state_dir, &option_instance),
        .usage_status = EXIT_USAGE,
    },
    {
        .name = "down",
        .run = command_down,
        .summary = "Stop the daemon and remove its rules, which opens egress",
        .options = OPTIONS(&option_state_dir),
        .usage_status = EXIT_USAGE,
    },
};

const struct command *command_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(commands[i].name, name) == 0)
            return &commands[i];
    return NULL;
}

void command_print_help(const struct command *command)
{
    printf("Usage: postern %s [OPTION...]%s%s\n\n%s.\n\nOptions:\n", command->name,
           command->operands ? " " : "", command->operands ? command->operands : "",
           command->summary);
    for (const struct option_spec *const *each = command->options; *each; each++) {
        const struct option_spec *option = *each;
        char form[64];
        snprintf(form, sizeof(form), "--%s %s", option->name,
                 option->value_name ? option->value_name : "");
        printf("  %-30s%s%s\n", form, option->help, option->kind == OPTION_LIST ? "; repeats" : "");
    }
    printf("  %-30s%s\n", "--help", "show this help");
}

static void print_overview(FILE *out)
{
    fputs("Usage: postern COMMAND [OPTION...]\n\n"
          "A transparent egress firewall for AI-agent sandboxes.\n\nCommands:\n",
          out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-12s%s\n", commands[i].name, commands[i].summary);
    fputs("\nExample:\n  postern run --allow example.com -- curl https://example.com/\n\n"
          "'postern COMMAND --help' lists a command's options; 'postern --version' the version.\n",
          out);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    const char *name = argv[1];
    if (strcmp(name, "--version") == 0) {
        puts("postern " POSTERN_VERSION);
        return EXIT_SUCCESS;
    }
    bool help = strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0;
    if (help && argc == 2) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }
    char **words = argv + 1 + help;
    name = words[0];

    /* A command of two words gets both as its argv[0]. */
    char pair[32];
    snprintf(pair, sizeof(pair), "%s %s", name, words[1] ? words[1] : "");
    if (command_find(pair))
        *++words = pair;
    const struct command *command = command_find(words[0]);
    if (!command) {
        log_msg("unknown command '%s'; see 'postern --help'", name);
        return EXIT_USAGE;
    }
    if (!help)
        return command->run(argc - (int)(words - argv), words);
    command_print_help(command);
    return EXIT_SUCCESS;
}

/* A closed standard stream would be reused by a socket, and messages would be written into it. */
static bool fill_standard_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return false;
    return true;
}

int main(int argc, char **argv)
{
    static int (*const roles[ROLE_COUNT])(const struct spawn *) = {
        [ROLE_WORKER] = worker_main,       [ROLE_MARKER] = marker_main, [ROLE_FINDER] = finder_main,
        [ROLE_PUBLISHER] = publisher_main, [ROLE_CA] = ca_store_main,   [ROLE_INIT] = init_main,
    };
    /* The worker could not read OpenSSL's configuration, so no process does. */
    if (!fill_standard_streams() || !OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL))
        return EXIT_FAILURE;
    struct spawn spawn;
    if (spawn_resume(&spawn, argc, argv))
        return roles[spawn.role](&spawn) ? EXIT_FAILURE : EXIT_SUCCESS;
    int status = dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        log_msg("cannot write to standard output");
        return status ? status : EXIT_FAILURE;
    }
    return status;
}
