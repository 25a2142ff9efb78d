/* Where Claude Code, Codex and Gemini CLI keep their files. */
#pragma once

#include "cli/run/layout.h"

/* As path_expand(), but it follows an agent's directory to where that agent's variable puts it. */
char *agents_expand(char out[PATH_MAX], const char *path, const char *home);

/*
 * If `directory` is an agent's, copies the host's log-in and settings into `layer`, where they are
 * newer than the sandbox's own. The log-in stays out if postern has the agent's key.
 */
void agents_refresh(const struct layout *layout, const struct policy *policy, const char *directory,
                    const char *layer);
