/* An http or https URL, as people type and paste it into a plan. */
#pragma once

#include "cli/verify/plan.h"

/* It may change `text`. The `cause` never quotes the URL, which may hold a password or a token. */
int url_parse(struct plan_url *url, char *text, struct buf *cause);
void url_free(struct plan_url *url);
