/*
 * The guest attachment: one sandbox for each interface that --interface matches. The rules close
 * such an interface by its name, so whatever goes wrong here leaves it closed, with a `problem`.
 */
#pragma once

#include "supervisor/supervisor.h"

/* Says what is wrong with a pattern, and returns -EINVAL. */
int guests_check_patterns(struct text_list patterns);

/* After rules_start(). From now on guests are added and removed as their interfaces are. */
void guests_attach(struct supervisor *supervisor);
