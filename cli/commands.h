/* The table of commands and options, which drives parsing, help and completion. */
#pragma once

#include "cli/common/options.h"

/* Ends with an entry that has no name. */
extern const struct command commands[];

/* Finds the command that the first one or two words name, and steps past them. NULL if none. */
const struct command *commands_find(char ***words);

/* `postern --complete WORD...`, for the scripts in packaging/completion/. */
int complete_print(char **words);

/* Each is in the file of its name, or of its counterpart's. */
int command_run(const struct options *options);
int command_profiles(const struct options *options);
int command_init(const struct options *options);
int command_daemon(const struct options *options);
int command_guard(const struct options *options);
int command_wait(const struct options *options);
int command_cni_install(const struct options *options);
int command_cni_remove(const struct options *options);
int command_check(const struct options *options);
int command_surface(const struct options *options);
int command_status(const struct options *options);
int command_approvals(const struct options *options);
int command_decide(const struct options *options); /* approve and reject */
int command_budgets(const struct options *options);
int command_log(const struct options *options);
int command_log_verify(const struct options *options);
int command_learn(const struct options *options);
int command_verify(const struct options *options);
int command_ca(const struct options *options);
int command_canary(const struct options *options);
int command_down(const struct options *options);
int command_reload(const struct options *options);
int command_restart(const struct options *options);
int command_accept(const struct options *options);
int command_kill(const struct options *options);
int command_resume(const struct options *options);
int command_allow(const struct options *options);
