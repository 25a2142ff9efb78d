/* What inspection needs from files and the environment: a CA, roots and credentials. */
#include <errno.h>
#include <string.h>
#include <sys/prctl.h>

#include "pki/roots.h"
#include "supervisor/state.h"
#include "sys/log.h"

enum {
    REFRESH_MS = 500
};

int secrets_load(struct supervisor *supervisor, const struct policy *policy, struct buf *cause)
{
    struct secrets *secrets = &supervisor->secrets;
    /* A credential that is lost must not keep a policy from being closed. */
    int error = policy_mode(policy) == POLICY_CLOSED
                    ? 0
                    : credential_store_load(&secrets->vault, policy, cause);
    if (!error && policy_inspects_any(policy) && !buf_size(&secrets->roots))
        error = roots_read(&secrets->roots, cause);
    return error;
}

static int load_all(struct supervisor *supervisor)
{
    struct buf cause = {0};
    int error = secrets_load(supervisor, supervisor->policy.parsed, &cause);
    list_each (node, &supervisor->sandboxes) {
        const struct policy *own = CONTAINER_OF(node, struct supervised, link)->policy.parsed;
        if (!error && own)
            error = secrets_load(supervisor, own, &cause);
    }
    if (!error && supervisor->config.trust_dir && !buf_size(&supervisor->secrets.roots))
        (void)roots_read(&supervisor->secrets.roots, &cause); /* it can do without them */
    if (error)
        log_msg("%s", buf_text(&cause));
    buf_free(&cause);
    return error;
}

int secrets_configure(struct supervisor *supervisor)
{
    const struct supervisor_config *config = &supervisor->config;
    /* No core dump, and no look inside by the same user. */
    if (prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L))
        return cannot("forbid core dumps");
    int error = load_all(supervisor);
    if (error)
        return error;
    if (config->ca_cert)
        return ca_store_read(&supervisor->secrets.authority, config->ca_cert, config->ca_key);
    if (!config->daemon && policy_inspects_any(supervisor->policy.parsed))
        return ca_store_generate(&supervisor->secrets.authority);
    return 0;
}

static void on_change(struct credential_store *vault, bool usable, const char *text)
{
    if (!usable)
        log_msg("warning: %s; requests that need this credential are refused", text);
    keeper_record(CONTAINER_OF(vault, struct supervisor, secrets.vault), AUDIT_POLICY, NULL,
                  json_pack("{ss ss}", "action", usable ? "credential-changed" : "credential-lost",
                            "detail", text));
}

static void on_refresh(uv_timer_t *timer)
{
    struct supervisor *supervisor = CONTAINER_OF(timer, struct supervisor, secrets.refresh);
    struct credential_store *vault = &supervisor->secrets.vault;
    credential_store_refresh(vault, supervisor->policy.parsed);
    list_each (node, &supervisor->sandboxes) {
        const struct policy *own = CONTAINER_OF(node, struct supervised, link)->policy.parsed;
        if (own)
            credential_store_refresh(vault, own);
    }
    credential_store_sweep(vault);
    briefing_send_credentials(supervisor);
    credential_store_report(vault, on_change);
}

void secrets_follow(struct supervisor *supervisor)
{
    uv_timer_init(&supervisor->loop, &supervisor->secrets.refresh);
    uv_timer_start(&supervisor->secrets.refresh, on_refresh, REFRESH_MS, REFRESH_MS);
}

void secrets_free(struct secrets *secrets)
{
    ca_store_free(&secrets->authority);
    buf_free(&secrets->roots);
    credential_store_free(&secrets->vault);
}
