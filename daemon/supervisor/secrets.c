#include "supervisor/secrets.h"

#include <sys/prctl.h>
#include <unistd.h>

#include "pki/roots.h"
#include "policy/file.h"
#include "supervisor/proxy_config.h"
#include "supervisor/worker_sync.h"
#include "sys/log.h"
#include "sys/path.h"

enum {
    REFRESH_MS = 500,
    BUSY_REFRESH_MS = 25,
    OVERFLOW_UID = 65534,
};

static int refuse_anothers(void *context, const char *entry, const struct stat *status,
                           const char *target)
{
    (void)context, (void)entry, (void)target;
    bool is_open = S_ISREG(status->st_mode) && (status->st_mode & S_IWOTH);
    /* In a user namespace, root's directories appear to be nobody's. */
    bool is_roots =
        status->st_uid == 0 || (S_ISDIR(status->st_mode) && status->st_uid == OVERFLOW_UID);
    return is_open || (!is_roots && status->st_uid != geteuid()) ? -EPERM : 0;
}

/* Whoever can change a policy with a `command` can run a program as postern's user. */
static int check_author(const struct policy *policy, struct buf *cause)
{
    size_t cursor = 0;
    const struct credential *each;
    while ((each = policy_next_credential(policy, NULL, &cursor)) && !each->command)
        continue;
    if (!each || path_walk(policy_file_at(policy, 0)->name, refuse_anothers, NULL) != -EPERM)
        return 0;
    buf_printf(cause,
               "%s: a policy with a credential's `command` must not be writable by all. It and the "
               "directories above it must belong to root or to postern's user",
               each->source);
    return -EINVAL;
}

int secrets_load(struct secrets *secrets, const struct policy *policy, struct buf *cause)
{
    int error = check_author(policy, cause);
    /* A credential that is lost must not keep a policy from being closed. */
    if (!error && policy_mode(policy) != POLICY_CLOSED)
        error = credential_store_load(&secrets->credentials, policy, cause);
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
        if (!error && sandbox->policy && secrets_load(secrets, sandbox->policy, &cause))
            error = sandbox_start_closed(sandbox, &cause);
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
    store->is_busy = false;
    credential_store_refresh(store, supervisor->policy);
    sandbox_each (sandbox, supervisor) {
        credential_store_lend(store, sandbox_files(sandbox), SLOT_BIT(sandbox->worker->slot));
        if (sandbox->policy)
            credential_store_refresh(store, sandbox->policy);
    }
    /* A change is sent before its record. What the sweep drops goes in the next round. */
    worker_sync_credentials(supervisor);
    credential_store_sweep(store, on_change);
    worker_sync_unused_files(supervisor);
    timeout_start(refresh, store->is_busy ? BUSY_REFRESH_MS : REFRESH_MS, on_refresh);
}

void secrets_follow(struct secrets *secrets)
{
    timeout_start(&secrets->refresh, BUSY_REFRESH_MS, on_refresh);
}

void secrets_free(struct secrets *secrets)
{
    ca_store_free(&secrets->ca);
    buf_free(&secrets->roots);
    buf_free(&secrets->proxy);
    credential_store_free(&secrets->credentials);
}
