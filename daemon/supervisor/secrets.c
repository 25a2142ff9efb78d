#include "supervisor/secrets.h"

#include <sys/prctl.h>

#include "pki/roots.h"
#include "supervisor/proxy_config.h"
#include "supervisor/worker_sync.h"
#include "sys/log.h"

enum {
    REFRESH_MS = 500
};

int secrets_load(struct secrets *secrets, const struct policy *policy, struct buf *cause)
{
    /* A credential that is lost must not keep a policy from being closed. */
    int error = policy_mode(policy) == POLICY_CLOSED
                    ? 0
                    : credential_store_load(&secrets->credentials, policy, cause);
    if (!error && policy_inspects_any(policy) && !buf_size(&secrets->roots))
        error = roots_read(&secrets->roots, cause);
    return error;
}

int secrets_configure(struct supervisor *supervisor)
{
    const struct supervisor_config *config = &supervisor->config;
    struct secrets *secrets = &supervisor->secrets;
    /* No core dump, and no look inside by the same user. */
    if (prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L))
        return cannot("forbid core dumps");
    struct buf cause = {0};
    int error = proxy_config_read(&secrets->proxy, config, &cause);
    if (!error && proxy_config_has_tls(&secrets->proxy))
        error = roots_read(&secrets->roots, &cause);
    if (!error)
        error = secrets_load(secrets, supervisor->policy, &cause);
    sandbox_each (sandbox, supervisor)
        if (!error && sandbox->policy)
            error = secrets_load(secrets, sandbox->policy, &cause);
    if (!error && config->trust_dir && !buf_size(&secrets->roots))
        (void)roots_read(&secrets->roots, &cause); /* it can do without them */
    if (log_failure(error, &cause) || !config->ca_cert)
        return error;
    return ca_store_read(&secrets->ca, config->ca_cert, config->ca_key);
}

static void on_change(struct credential_store *store, bool usable, const char *text)
{
    if (!usable)
        log_msg("warning: %s; requests that need this credential are refused", text);
    supervisor_record(CONTAINER_OF(store, struct supervisor, secrets.credentials), AUDIT_POLICY,
                      NULL,
                      json_pack("{ss ss}", "action",
                                usable ? "credential-changed" : "credential-lost", "detail", text));
}

static void on_refresh(struct timeout *refresh)
{
    struct supervisor *supervisor = CONTAINER_OF(refresh, struct supervisor, secrets.refresh);
    struct credential_store *store = &supervisor->secrets.credentials;
    credential_store_refresh(store, supervisor->policy);
    sandbox_each (sandbox, supervisor)
        if (sandbox->policy)
            credential_store_refresh(store, sandbox->policy);
    /* A change is sent before its record. What the sweep drops goes in the next round. */
    worker_sync_credentials(supervisor);
    credential_store_sweep(store, on_change);
    secrets_follow(&supervisor->secrets);
}

void secrets_follow(struct secrets *secrets)
{
    timeout_start(&secrets->refresh, REFRESH_MS, on_refresh);
}

void secrets_free(struct secrets *secrets)
{
    ca_store_free(&secrets->ca);
    buf_free(&secrets->roots);
    buf_free(&secrets->proxy);
    credential_store_free(&secrets->credentials);
}
