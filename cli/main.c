/* Runs a command, prints the help, or takes up the role of a CNI plugin or of a child. */
#include <fcntl.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/suggest.h"
#include "cli/cni/plugin.h"
#include "cli/commands.h"
#include "cli/run/init.h"
#include "helpers/helpers.h"
#include "pki/ca_store.h"
#include "sys/log.h"
#include "worker/worker.h"

static void print_help(const struct command *command)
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
    printf("  %-30s%s\n\nFor example:\n", "--help", "show this help");
    for (const char *const *example = command->examples; *example; example++)
        printf("  postern %s\n", *example);
}

static void print_overview(FILE *out)
{
    fputs("Usage: postern COMMAND [OPTION...]\n\n"
          "A transparent egress firewall for AI-agent sandboxes.\n\nCommands:\n",
          out);
    for (const struct command *command = commands; command->name; command++)
        fprintf(out, "  %-13s%s\n", command->name, command->summary);
    fputs("\nFor example:\n  postern run --profile claude-code\n"
          "  postern run --allow example.com -- curl https://example.com/\n\n"
          "'postern COMMAND --help' lists a command's options; 'postern --version' the version.\n",
          out);
}

static int dispatch(char **words)
{
    if (!words[0]) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(words[0], "--version") == 0) {
        puts("postern " POSTERN_VERSION);
        return EXIT_SUCCESS;
    }
    if (strcmp(words[0], "--complete") == 0)
        return complete_print(words + 1);
    bool help = strcmp(words[0], "--help") == 0 || strcmp(words[0], "-h") == 0 ||
                strcmp(words[0], "help") == 0;
    words += help;
    if (!words[0]) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }
    const struct command *command = commands_find(&words);
    if (!command) {
        struct suggestion near = {.typed = words[0]};
        for (command = commands; command->name; command++)
            suggest_consider(&near, command->name);
        log_msg("unknown command '%s'%s; see 'postern --help'", words[0], suggest_text(&near, ""));
        return EXIT_USAGE;
    }

    struct options options = {.command = command, .help = help};
    int status = help ? 0 : options_parse(&options, command, words);
    if (options.help)
        print_help(command);
    else if (status == 0)
        status = command->run(&options);
    options_free(&options);
    return status;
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
        [ROLE_WORKER] = worker_main,      [ROLE_MARKER] = marker_main,
        [ROLE_FINDER] = finder_main,      [ROLE_PUBLISHER] = publisher_main,
        [ROLE_CA] = ca_store_main,        [ROLE_INIT] = init_main,
        [ROLE_GATE_MARKER] = marker_main, [ROLE_METRICS] = metrics_main,
    };
    /* The worker could not read OpenSSL's configuration, so no process does. */
    if (!fill_standard_streams() || !OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL))
        return EXIT_FAILURE;
    struct spawn spawn;
    if (spawn_resume(&spawn, argc, argv)) {
        int status = roles[spawn.role](&spawn) ? EXIT_FAILURE : EXIT_SUCCESS;
        /* Only the worker's filter lets a sanitizer look for leaks at exit. */
        (spawn.role == ROLE_WORKER ? exit : _exit)(status);
    }
    if (argc == 1 && getenv("CNI_COMMAND"))
        return cni_plugin_main(getenv("CNI_COMMAND"));
    int status = dispatch(argv + (argc > 0));
    if (fflush(stdout) != 0 || ferror(stdout)) {
        log_msg("cannot write to standard output");
        return status ? status : EXIT_FAILURE;
    }
    return status;
}
