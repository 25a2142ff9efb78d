/* --metrics: writes the page that helpers/metrics.c serves, and keeps that process running. */
#pragma once

#include "supervisor/supervisor.h"

/* ADDR:PORT, localhost:PORT, or :PORT for every address of both families. Says why it failed. */
int metrics_parse_address(struct endpoint *address, const char *text);

/* `trouble` says what, apart from the workers, keeps traffic from passing. Says why it failed. */
int metrics_open(struct supervisor *supervisor, struct endpoint address,
                 const char *(*trouble)(void));
void metrics_start(void);

/* Clients wait until the next start. Returns the listener, or zero if there is none. */
int metrics_stop(void);
