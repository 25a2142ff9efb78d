/* Keeps the values of credentials from the command. Each function says why it fails. */
#pragma once

#include "sandbox/plan.h"
#include "wire/variable.h"

/* Puts the placeholder in each variable, and wherever another variable repeats its value. */
int credentials_replace_variables(struct path_list names);

/* Hides each file, and what the host later puts in its place. They are pinned; `cwd` is canonical.
 */
int credentials_hide_files(struct path_list files, const char *cwd);
