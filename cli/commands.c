#include "cli/commands.h"

#include <string.h>

/* Each defines option_MEMBER. An option repeats if its member of struct options is a list. */
#define FLAG(member, name, help) OPTION(member, name, NULL, VALUE_TEXT, help)
#define OPTION(member, name, value_name, value_kind, help) \
    static const struct option_spec option_##member = {    \
        name, value_name, value_kind, KIND_OF(member), offsetof(struct options, member), help}
// clang-format off
#define KIND_OF(member) _Generic((struct options){0}.member, \
    bool: OPTION_FLAG, const char *: OPTION_VALUE, struct text_list: OPTION_LIST)
// clang-format on
#define EXAMPLES(...) ((const char *const[]){__VA_ARGS__, NULL})
#define OPTIONS(...) ((const struct option_spec *const[]){__VA_ARGS__, NULL})

OPTION(profile, "profile", "NAME", VALUE_PROFILE,
       "start from the profile of an agent, such as claude-code");
OPTION(policy, "policy", "FILE", VALUE_FILE, "read the policy from FILE");
OPTION(allow, "allow", "RULE", VALUE_TEXT, "add a rule, such as example.com");
OPTION(include, "include", "NAME", VALUE_FRAGMENT, "add a fragment, such as github, or a file");
FLAG(observe, "observe", "allow and log what no rule covers");
FLAG(ask, "ask", "hold a connection to a host that no rule covers, for approval");
OPTION(audit, "audit", "FILE", VALUE_FILE, "append the audit log to FILE");
OPTION(state_dir, "state-dir", "DIR", VALUE_DIRECTORY, "the instance's private directory");
OPTION(name, "name", "NAME", VALUE_TEXT, "the sandbox's name, for --sandbox (default: run)");
OPTION(resolver, "resolver", "ADDR[:PORT]", VALUE_TEXT, "ask this DNS server, not resolv.conf's");
OPTION(proxy, "proxy", "URL", VALUE_TEXT, "go out through this proxy (default: $HTTPS_PROXY)");
OPTION(no_proxy, "no-proxy", "LIST", VALUE_TEXT, "reach these directly (default: $NO_PROXY)");
OPTION(proxy_auth_file, "proxy-auth-file", "FILE", VALUE_FILE,
       "read the proxy's USER:PASSWORD from FILE");
FLAG(proxy_resolves, "proxy-resolves", "let the proxy resolve names, and guard addresses");
OPTION(write, "write", "PATH", VALUE_FILE, "let the command write PATH");
OPTION(read, "read", "PATH", VALUE_FILE, "let the command read PATH, and not write it");
OPTION(hide, "hide", "PATH", VALUE_FILE, "hide PATH from the command");
OPTION(keep_env, "keep-env", "NAME", VALUE_VARIABLE, "pass on a variable that holds a credential");
OPTION(expose, "expose", "PATH", VALUE_FILE, "let the command reach a hidden host socket");
OPTION(publish, "publish", "[HOST_PORT:]PORT", VALUE_TEXT,
       "serve the command's PORT on the host's loopback");
FLAG(all, "all", "filter everything in this network namespace");
OPTION(except_user, "except-user", "NAME", VALUE_USER, "leave this user out of --all");
OPTION(match_user, "match-user", "NAME", VALUE_USER, "filter this user's processes");
OPTION(match_cgroup, "match-cgroup", "PATH", VALUE_TEXT, "filter this cgroup's processes");
OPTION(interface, "interface", "PATTERN", VALUE_INTERFACE,
       "filter the guest on each such interface");
FLAG(pods, "pods", "filter the pods that the CNI plugin brings, by --policy-dir");
OPTION(credentials_dir, "credentials-dir", "DIR", VALUE_DIRECTORY,
       "where pods' credentials are (default: /run/secrets/postern)");
FLAG(hold, "hold", "then add a link named postern, and sleep, to keep the namespace");
OPTION(conf_dir, "conf-dir", "DIR", VALUE_DIRECTORY,
       "the CNI configuration (default: /etc/cni/net.d)");
OPTION(bin_dir, "bin-dir", "DIR", VALUE_DIRECTORY, "the CNI plugins (default: /opt/cni/bin)");
OPTION(cri_socket, "cri-socket", "PATH", VALUE_FILE,
       "with --watch, have this runtime restart pods that missed the plugin");
static const struct option_spec option_keep = {"watch",
                                               NULL,
                                               VALUE_TEXT,
                                               OPTION_FLAG,
                                               offsetof(struct options, watch),
                                               "stay, and put the plugin back whenever it is lost"};
OPTION(policy_dir, "policy-dir", "DIR", VALUE_DIRECTORY,
       "give the sandbox NAME the policy DIR/NAME.yaml");
OPTION(run_as, "run-as", "USER", VALUE_USER, "the worker's user (default: postern, else nobody)");
OPTION(workers, "workers", "N", VALUE_TEXT,
       "spread sandboxes over N processes (default: one for each core)");
OPTION(drain, "drain", "DURATION", VALUE_TEXT, "how long open connections may go on (default: 1h)");
OPTION(metrics, "metrics", "ADDR", VALUE_TEXT, "serve /healthz and /metrics on ADDR:PORT or :PORT");
OPTION(ca_cert, "ca-cert", "FILE", VALUE_FILE, "sign for inspected hosts with this CA");
OPTION(ca_key, "ca-key", "FILE", VALUE_FILE, "the private key of --ca-cert");
OPTION(trust_dir, "trust-dir", "DIR", VALUE_DIRECTORY,
       "write the files by which a workload trusts the CA to DIR");
OPTION(method, "method", "METHOD", VALUE_METHOD, "the HTTP method of the request");
OPTION(body, "body", "FILE", VALUE_FILE, "the body of the request, which makes it a POST");
OPTION(fail_on, "fail-on", "KIND[,KIND]", VALUE_FINDING,
       "exit with 1 if any is found, such as writes");
OPTION(address, "address", "IP", VALUE_TEXT, "the address that the name resolves to");
OPTION(approval_timeout, "approval-timeout", "DURATION", VALUE_TEXT,
       "how long a held request waits (default: 2m)");
FLAG(prompt, "watch", "ask about each as it comes");
FLAG(reset, "reset", "take back what was spent");
OPTION(sandbox, "sandbox", "NAME", VALUE_TEXT, "only this sandbox");
static const struct option_spec option_instance = {"sandbox",
                                                   "NAME",
                                                   VALUE_TEXT,
                                                   OPTION_VALUE,
                                                   offsetof(struct options, sandbox),
                                                   "the instance that has this sandbox"};
FLAG(follow, "follow", "wait for new records, also after a rotation");
FLAG(denied, "denied", "only denials");
OPTION(hosts, "host", "NAME", VALUE_TEXT, "only this name, *.NAME or address");
OPTION(sandboxes, "sandbox", "NAME", VALUE_TEXT, "only this sandbox's records");
OPTION(events, "event", "EVENT", VALUE_EVENT, "only this event, such as request");
OPTION(reasons, "reason", "REASON", VALUE_REASON, "only this reason, such as observed");
OPTION(conn, "conn", "NUMBER", VALUE_TEXT, "only this connection");
OPTION(since, "since", "TIME", VALUE_TEXT, "only from an age or a UTC time, such as 10m");
OPTION(until, "until", "TIME", VALUE_TEXT, "only before such a time");
FLAG(summary, "summary", "print totals by host");
OPTION(format, "format", "FORMAT", VALUE_FORMAT, "print the totals as text, json or markdown");
FLAG(fail_on_denial, "fail-on-denial", "exit with 1 if anything was denied");
OPTION(head, "head", "HASH", VALUE_TEXT, "a head that was kept, which must be in the chain");
FLAG(partial, "partial", "accept an excerpt that begins at any record");
FLAG(watch, "watch", "reload whenever a policy file changes");
OPTION(duration, "for", "DURATION", VALUE_DURATION, "how long it lasts, such as 10m, or `run`");
OPTION(plan, "plan", "FILE", VALUE_FILE, "read the plan from FILE; - is standard input");
OPTION(reports, "report", "FILE", VALUE_FILE, "also write FILE.json, FILE.xml or FILE.html");
FLAG(example, "example", "print a commented plan");
OPTION(http, "http", "ADDR:PORT", VALUE_TEXT, "answer HTTP here");
OPTION(https, "https", "ADDR:PORT", VALUE_TEXT, "answer HTTPS here");
OPTION(cert, "cert", "FILE", VALUE_FILE, "the certificate chain for --https");
OPTION(key, "key", "FILE", VALUE_FILE, "the private key of --cert");
OPTION(dns, "dns", "ADDR:PORT", VALUE_TEXT, "answer DNS here, over UDP and TCP");
OPTION(udp, "udp", "ADDR:PORT", VALUE_TEXT, "echo a probe's datagram here");
OPTION(zone, "zone", "NAME", VALUE_TEXT, "resolve this name and all under it");
OPTION(addresses, "address", "IP", VALUE_TEXT, "an address by which others reach this host");
FLAG(json, "json", "print JSON");

#define PROXY_OPTIONS \
    &option_proxy, &option_no_proxy, &option_proxy_auth_file, &option_proxy_resolves
#define DAEMON_OPTIONS                                                                             \
    &option_all, &option_except_user, &option_match_user, &option_match_cgroup, &option_interface, \
        &option_policy, &option_policy_dir, &option_watch, &option_allow, &option_include,         \
        &option_observe, &option_ask, &option_audit, &option_state_dir, &option_resolver,          \
        PROXY_OPTIONS, &option_run_as, &option_workers, &option_metrics, &option_trust_dir,        \
        &option_ca_cert, &option_ca_key, &option_approval_timeout

const struct command commands[] = {
    {"run", command_run, "Run a command that can reach only what the policy allows",
     .options =
         OPTIONS(&option_profile, &option_policy, &option_allow, &option_include, &option_observe,
                 &option_ask, &option_audit, &option_state_dir, &option_name, &option_resolver,
                 PROXY_OPTIONS, &option_write, &option_read, &option_hide, &option_keep_env,
                 &option_expose, &option_publish, &option_approval_timeout, &option_fail_on_denial),
     .operands = "[-- COMMAND [ARGUMENT...]]", .operand_kind = VALUE_COMMAND,
     .usage_status = EXIT_RUN_FAILURE,
     .examples = EXAMPLES("run --profile claude-code", "run --include github --ask -- ./agent",
                          "run --allow example.com -- curl https://example.com/")},
    {"profiles", command_profiles, "List the profiles for agents, or print one",
     .options = OPTIONS(NULL), .operands = "[NAME]", .operand_kind = VALUE_PROFILE,
     .examples = EXAMPLES("profiles codex > policy.yaml")},
    {"init", command_init, "Print a policy that lets this project's tools read, and not write",
     .options = OPTIONS(NULL), .examples = EXAMPLES("init > policy.yaml")},
    {"daemon", command_daemon, "Filter the traffic that leaves a pod, a machine, a user or a VM",
     .options = OPTIONS(DAEMON_OPTIONS, &option_pods, &option_credentials_dir),
     .examples = EXAMPLES("daemon --all --policy policy.yaml",
                          "daemon --interface 'tap*' --policy-dir /etc/postern/guests",
                          "daemon --pods --policy-dir /etc/postern/pods --watch")},
    {"guard", command_guard, "Close egress until a daemon with the same options starts",
     .options = OPTIONS(DAEMON_OPTIONS, &option_hold),
     .examples = EXAMPLES("guard --match-user agent")},
    {"wait", command_wait,
     "Wait until postern filters this network, as a pod's first init container",
     .options = OPTIONS(&option_trust_dir),
     .examples = EXAMPLES("wait --trust-dir /run/postern-trust")},
    {"cni install", command_cni_install, "Add postern to this node's CNI configuration",
     .options = OPTIONS(&option_conf_dir, &option_bin_dir, &option_state_dir, &option_keep,
                        &option_cri_socket),
     .examples = EXAMPLES("cni install --watch")},
    {"cni remove", command_cni_remove,
     "Take it out again, which leaves filtered pods with no network",
     .options = OPTIONS(&option_conf_dir, &option_bin_dir, &option_state_dir),
     .examples = EXAMPLES("cni remove")},
    {"check", command_check, "Validate a policy, and explain its verdict on a target",
     .options = OPTIONS(&option_profile, &option_policy, &option_allow, &option_include,
                        &option_method, &option_body, &option_address, &option_json),
     .operands = "[URL | HOST:PORT]",
     .examples = EXAMPLES("check --policy policy.yaml --method POST https://example.com/")},
    {"surface", command_surface,
     "List all that a policy leaves reachable, and what can carry data out",
     .options =
         OPTIONS(&option_profile, &option_policy, &option_allow, &option_include, &option_observe,
                 &option_ask, &option_write, &option_read, &option_hide, &option_keep_env,
                 &option_expose, &option_publish, PROXY_OPTIONS, &option_fail_on, &option_json),
     .examples = EXAMPLES("surface --policy policy.yaml --fail-on writes")},
    {"status", command_status, "Report whether postern is enforcing",
     .options = OPTIONS(&option_state_dir, &option_sandbox, &option_json),
     .examples = EXAMPLES("status --json")},
    {"reload", command_reload, "Read the policy again, and cut what it now forbids",
     .options = OPTIONS(&option_state_dir, &option_instance, &option_json),
     .examples = EXAMPLES("reload --sandbox run")},
    {"restart", command_restart,
     "Start the daemon's program anew, as after an upgrade, and cut nothing",
     .options = OPTIONS(&option_drain, &option_state_dir),
     .examples = EXAMPLES("restart --drain 10m")},
    {"accept", command_accept, "Vouch for a policy that a sandboxed command could have written",
     .options = OPTIONS(NULL), .operands = "FILE", .operand_kind = VALUE_FILE,
     .examples = EXAMPLES("accept policy.yaml")},
    {"allow", command_allow, "Add a rule for a while",
     .options = OPTIONS(&option_duration, &option_state_dir, &option_sandbox, &option_json),
     .operands = "RULE", .examples = EXAMPLES("allow example.com --for 10m")},
    {"kill", command_kill, "Cut every connection, and close egress until resume",
     .options = OPTIONS(&option_state_dir, &option_sandbox, &option_json),
     .examples = EXAMPLES("kill --sandbox tap0")},
    {"resume", command_resume, "End a kill",
     .options = OPTIONS(&option_state_dir, &option_sandbox, &option_json),
     .examples = EXAMPLES("resume --sandbox tap0")},
    {"approvals", command_approvals, "Show the requests and hosts that wait for approval",
     .options = OPTIONS(&option_state_dir, &option_sandbox, &option_prompt, &option_json),
     .examples = EXAMPLES("approvals --watch")},
    {"approve", command_decide, "Let out a held request or connection",
     .options = OPTIONS(&option_duration, &option_state_dir, &option_json), .operands = "ID",
     .examples = EXAMPLES("approve 3f9a61c2 --for 1h")},
    {"reject", command_decide, "Refuse a held request or connection",
     .options = OPTIONS(&option_duration, &option_state_dir, &option_json), .operands = "ID",
     .examples = EXAMPLES("reject 3f9a61c2 --for run")},
    {"budgets", command_budgets, "Show each limit and what is spent of it",
     .options = OPTIONS(&option_state_dir, &option_sandbox, &option_reset, &option_json),
     .examples = EXAMPLES("budgets --reset")},
    {"log", command_log, "Show the audit log, or its totals by host",
     .options = OPTIONS(&option_follow, &option_denied, &option_hosts, &option_sandboxes,
                        &option_events, &option_reasons, &option_conn, &option_since, &option_until,
                        &option_summary, &option_format, &option_state_dir, &option_json),
     .operands = "[FILE...]", .operand_kind = VALUE_FILE,
     .examples = EXAMPLES("log --follow --denied", "log --summary --format markdown audit.jsonl")},
    {"log verify", command_log_verify, "Check that an audit log is as it was written",
     .options = OPTIONS(&option_head, &option_partial, &option_json), .operands = "FILE...",
     .operand_kind = VALUE_FILE, .examples = EXAMPLES("log verify audit.jsonl")},
    {"learn", command_learn, "Print the narrowest policy for the traffic in an audit log",
     .options = OPTIONS(&option_sandboxes, &option_json), .operands = "FILE...",
     .operand_kind = VALUE_FILE, .examples = EXAMPLES("learn work.jsonl > policy.yaml")},
    {"verify", command_verify, "Probe a sandbox's isolation by a plan, and report the evidence",
     .options =
         OPTIONS(&option_plan, &option_reports, &option_json, &option_state_dir, &option_example),
     .operands = "[-- ENTER...]", .operand_kind = VALUE_COMMAND,
     .examples = EXAMPLES("verify --plan plan.yaml -- docker exec -i NAME")},
    {"canary", command_canary,
     "Answer the probes of verify on a host of yours, and record which arrive",
     .options = OPTIONS(&option_http, &option_https, &option_cert, &option_key, &option_dns,
                        &option_udp, &option_zone, &option_addresses),
     .examples = EXAMPLES("canary --http 0.0.0.0:80")},
    {"ca", command_ca, "Print the certificate of the CA that signs for inspected hosts",
     .options = OPTIONS(&option_state_dir, &option_instance),
     .examples = EXAMPLES("ca > postern-ca.pem")},
    {"down", command_down, "Stop the daemon and remove its rules, which opens egress",
     .options = OPTIONS(&option_state_dir),
     .examples = EXAMPLES("down --state-dir /var/lib/postern")},
    {0},
};

const struct command *commands_find(char ***words)
{
    const char *first = (*words)[0], *second = first ? (*words)[1] : NULL;
    const struct command *found = NULL;
    for (const struct command *command = commands; first && command->name; command++) {
        const char *name = command->name;
        size_t size = strcspn(name, " ");
        if (strlen(first) != size || memcmp(first, name, size) != 0)
            continue;
        if (!name[size]) {
            found = command;
        } else if (second && strcmp(second, name + size + 1) == 0) {
            *words += 2;
            return command;
        }
    }
    *words += found != NULL;
    return found;
}
