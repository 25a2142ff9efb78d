/* What the worker needs from files and the environment: a CA, roots, credentials and a proxy. */
#pragma once

#include "pki/ca_store.h"
#include "supervisor/credential_store.h"
#include "sys/loop.h"

struct supervisor;

struct secrets {
    struct ca_store ca; /* --ca-cert's; or else a run makes one, and a daemon keeps one */
    struct buf roots;   /* PEM; read once a policy inspects, or for --trust-dir or an https proxy */
    struct buf proxy;   /* a struct proxy_settings, with its password; empty without a proxy */
    struct credential_store credentials;
    struct timeout refresh;
};

/* Reads what the first policies need. Says why it failed. */
int secrets_configure(struct supervisor *supervisor);

/* Reads what a policy needs before it is put to use. The worker gets that with the policy. */
int secrets_load(struct secrets *secrets, const struct policy *policy, struct buf *cause);

/* From now on, credentials that are rotated reach the worker. */
void secrets_follow(struct secrets *secrets);
void secrets_free(struct secrets *secrets);
