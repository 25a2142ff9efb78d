/* The usual stores of secrets, which are hidden, and the usual caches, which are private. */
#include <glob.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/run/layout.h"
#include "sys/files.h"

#define SETTINGS_MAX_BYTES MIB

/* Each entry is under a home directory, or absolute, or begins with a variable. */
static const char *const secrets[] = {
    /* Keys and keyrings. */
    ".ssh", ".gnupg", "$GNUPGHOME", ".password-store", ".local/share/keyrings",
    ".local/share/kwalletd", ".config/sops", ".config/op", ".config/1Password", ".vault-token",
    ".Xauthority", "$XAUTHORITY",
    /* Clouds, Kubernetes and containers. */
    ".aws", "$AWS_SHARED_CREDENTIALS_FILE", "$AWS_WEB_IDENTITY_TOKEN_FILE", ".azure",
    "$AZURE_CONFIG_DIR", "$AZURE_FEDERATED_TOKEN_FILE", ".config/gcloud", "$CLOUDSDK_CONFIG",
    "$GOOGLE_APPLICATION_CREDENTIALS", ".oci", ".config/doctl", ".config/rclone", ".s3cfg", ".boto",
    ".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".kube", "$KUBECONFIG",
    ".config/helm/registry", ".config/helm/repositories.yaml", ".docker", "$DOCKER_CONFIG",
    ".config/containers/auth.json", "$REGISTRY_AUTH_FILE",
    /* Git, registries and databases. */
    ".git-credentials", ".config/git/credentials", ".config/gh", "$GH_CONFIG_DIR",
    ".config/glab-cli", ".config/hub", ".netrc", "$NETRC", ".pypirc", ".cargo/credentials",
    ".cargo/credentials.toml", "$CARGO_HOME/credentials", "$CARGO_HOME/credentials.toml",
    ".gem/credentials", ".local/share/gem/credentials", ".local/share/uv/credentials",
    ".config/pypoetry/auth.toml", ".config/composer/auth.json", ".m2/settings-security.xml",
    ".cache/huggingface/token", ".cache/huggingface/stored_tokens", "$HF_HOME/token", ".pgpass",
    ".my.cnf", ".config/github-copilot",
    /* Browsers and mail. */
    ".config/BraveSoftware", ".config/microsoft-edge", ".config/vivaldi", ".config/opera",
    ".config/mozilla", ".cache/chromium", ".cache/google-chrome", ".cache/mozilla", ".thunderbird",
    ".var/app", "snap/chromium", "snap/firefox",
    /* Histories. */
    ".bash_history", ".zsh_history", ".zhistory", ".history", "$HISTFILE",
    ".local/share/fish/fish_history", ".local/share/atuin", ".python_history", ".node_repl_history",
    ".psql_history", ".mysql_history", ".sqlite_history",
    /* Where the manual puts the files of credentials, whether or not this policy names them. */
    ".config/postern/secrets"};

/* Few but root can read these. */
static const char *const system_secrets[] = {"/etc/shadow*",
                                             "/etc/gshadow*",
                                             "/etc/ssh/ssh_host_*_key",
                                             "/etc/ssl/private",
                                             "/etc/kubernetes",
                                             "/etc/rancher",
                                             "/etc/krb5.keytab",
                                             "/var/lib/docker",
                                             "/var/lib/containerd",
                                             "/var/lib/containers",
                                             "/var/lib/kubelet",
                                             "/tmp/krb5cc_*",
                                             NULL};

/* An agent's log-in comes back with the directory that holds it. */
static const char *const agent_logins[] = {
    ".claude/.credentials.json", "$CLAUDE_CONFIG_DIR/.credentials.json",
    ".codex/auth.json",          "$CODEX_HOME/auth.json",
    ".gemini/oauth_creds.json",  "$GEMINI_CLI_HOME/.gemini/oauth_creds.json"};

/* A browser cannot start without a profile, so it gets an empty one. */
static const char *const profiles[] = {".config/chromium",
                                       ".config/chromium-headless",
                                       ".config/google-chrome",
                                       ".config/google-chrome-headless",
                                       ".config/google-chrome-for-testing",
                                       ".config/google-chrome-for-testing-headless",
                                       ".mozilla"};

static const char *const caches[] = {".cache",
                                     "$XDG_CACHE_HOME",
                                     ".npm",
                                     "$npm_config_cache",
                                     "$NPM_CONFIG_CACHE",
                                     ".local/share/pnpm/store",
                                     ".yarn/berry",
                                     ".bun/install/cache",
                                     "$PIP_CACHE_DIR",
                                     "$UV_CACHE_DIR",
                                     ".cargo/registry",
                                     ".cargo/git",
                                     "$CARGO_HOME/registry",
                                     "$CARGO_HOME/git",
                                     "go/pkg",
                                     "$GOPATH/pkg",
                                     "$GOMODCACHE",
                                     "$GOCACHE",
                                     ".m2/repository",
                                     ".m2/wrapper",
                                     ".gradle",
                                     "$GRADLE_USER_HOME",
                                     ".pki"};

/* These name the mirror that a tool must use, and may hold its token too. */
static const char *const settings[] = {".npmrc",
                                       "$NPM_CONFIG_USERCONFIG",
                                       ".yarnrc.yml",
                                       ".gitconfig",
                                       ".config/git/config",
                                       ".config/pip/pip.conf",
                                       ".pip/pip.conf",
                                       ".config/uv/uv.toml",
                                       ".config/go/env",
                                       ".cargo/config.toml",
                                       ".m2/settings.xml",
                                       ".gradle/gradle.properties"};

/* What is cut out of them is the last group that matches. */
static const char secret_setting[] =
    "://([^/:@[:space:]]+:[^/@[:space:]]+@)|https?://([^/:@[:space:]]+@)|"
    "<pass(word|phrase)>([^<]+)|"
    "^([^=<#;[]*(token|password|secret|pass|_auth|authident|api_?key|extraheader)\"?[[:blank:]]*"
    "[=:].*)$";

typedef void path_adder(struct layout *layout, const char *path);

static void hide(struct layout *layout, const char *path)
{
    char real[PATH_MAX];
    struct stat status;
    /* A variable may name /dev/null, or something as wide as the home directory. */
    if (!path_resolve(real, path) || layout_holds_home(layout, real) ||
        (stat(real, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)))
        return;
    struct place *same = places_get(&layout->places, real);
    if (same && same->kind == PLACE_WRITE && same->origin == ORIGIN_DEFAULT)
        same->kind = PLACE_HIDDEN; /* to start in ~/.ssh is not to ask for it */
    else
        layout_add_default(layout, real, PLACE_HIDDEN, ORIGIN_DEFAULT);
}

static void hide_login(struct layout *layout, const char *path)
{
    char parent[PATH_MAX], real[PATH_MAX];
    if (!path_resolve(real, path_parent(parent, path)) || !places_get(&layout->places, real))
        hide(layout, path);
}

static void add_profile(struct layout *layout, const char *path)
{
    layout_add_default(layout, path, PLACE_PRIVATE, ORIGIN_DEFAULT);
}

static void add_cache(struct layout *layout, const char *path)
{
    char real[PATH_MAX];
    struct stat status;
    if (!path_resolve(real, path) || layout_holds_home(layout, real))
        return;
    const struct place *outer = places_at(&layout->places, real);
    bool is_there = stat(real, &status) == 0;
    if ((is_there ? S_ISDIR(status.st_mode) : outer->kind == PLACE_READ) &&
        (outer->kind == PLACE_READ || outer->kind == PLACE_TEMP))
        layout_add_default(layout, real, PLACE_CACHE, ORIGIN_DEFAULT);
}

/* Returns whether anything was left out. */
static bool redact(struct buf *out, const char *text)
{
    regex_t pattern;
    regmatch_t groups[6];
    bool cut = false;
    if (regcomp(&pattern, secret_setting, REG_EXTENDED | REG_ICASE | REG_NEWLINE)) {
        out->failed = true;
        return false;
    }
    while (regexec(&pattern, text, COUNT_OF(groups), groups, cut ? REG_NOTBOL : 0) == 0) {
        const regmatch_t *last = &groups[COUNT_OF(groups) - 1];
        while (last->rm_so < 0)
            last--;
        buf_append(out, text, (size_t)last->rm_so);
        text += last->rm_eo;
        cut = true;
    }
    buf_append_text(out, text);
    regfree(&pattern);
    return cut;
}

/* Where it is read-only, even a clean file is copied: the user may log in during the run. */
static void add_settings(struct layout *layout, const char *path)
{
    char real[PATH_MAX];
    struct buf text = {0}, clean = {0};
    if (!path_resolve(real, path))
        return;
    bool writable = places_at(&layout->places, real)->kind == PLACE_WRITE;
    if (file_read_regular(real, SETTINGS_MAX_BYTES, &text)) {
        if (!writable)
            hide(layout, real);
    } else {
        bool cut = redact(&clean, buf_text(&text));
        struct place *copy =
            cut || !writable
                ? layout_add_default(layout, real, PLACE_COPY, cut ? ORIGIN_DEFAULT : ORIGIN_SYSTEM)
                : NULL;
        if (copy) {
            copy->text = clean;
            clean = (struct buf){0};
        }
    }
    buf_free(&text);
    buf_free(&clean);
}

/* The variable may hold a list, as KUBECONFIG and GOPATH do. */
static void add_by_variable(struct layout *layout, const char *name, const char *rest,
                            path_adder *add)
{
    const char *list = getenv(name);
    for (size_t size; list && *list; list += size + (list[size] == ':')) {
        char path[PATH_MAX];
        size = strcspn(list, ":");
        if (*list == '/' && snprintf(path, sizeof path, "%.*s%s", (int)size, list, rest) < PATH_MAX)
            add(layout, path);
    }
}

static void add_entry(struct layout *layout, const char *home, const char *entry, path_adder *add)
{
    static const char *const moved[][2] = {{".config/", "XDG_CONFIG_HOME"},
                                           {".local/share/", "XDG_DATA_HOME"},
                                           {".cache/", "XDG_CACHE_HOME"}};
    char text[PATH_MAX];
    if (*entry == '$') {
        size_t size = strcspn(entry, "/");
        (void)snprintf(text, sizeof text, "%.*s", (int)size - 1, entry + 1);
        add_by_variable(layout, text, entry + size, add);
        return;
    }
    if (*home)
        add(layout, path_join(text, home, entry));
    for (size_t i = 0; i < COUNT_OF(moved); i++)
        if (strncmp(entry, moved[i][0], strlen(moved[i][0])) == 0)
            add_by_variable(layout, moved[i][1], entry + strlen(moved[i][0]) - 1, add);
}

#define ADD_EACH(layout, home, table, add)       \
    for (size_t i = 0; i < COUNT_OF(table); i++) \
    add_entry(layout, home, (table)[i], add)

static void hide_secrets(struct layout *layout, const char *home)
{
    ADD_EACH(layout, home, secrets, hide);
    ADD_EACH(layout, home, agent_logins, hide_login);
    ADD_EACH(layout, home, profiles, add_profile);
    ADD_EACH(layout, home, settings, add_settings);
    ssh_config_add_places(layout, home);
}

void home_add_places(struct layout *layout)
{
    ADD_EACH(layout, layout->home, caches, add_cache);
    hide_secrets(layout, layout->home);
    /* Java and ssh take the home directory from passwd, and its secrets are there in any case. */
    if (*layout->account_home && strcmp(layout->home, layout->account_home) != 0) {
        ADD_EACH(layout, layout->account_home, caches, add_cache);
        hide_secrets(layout, layout->account_home);
    }
    glob_t found = {0};
    for (const char *const *pattern = system_secrets; *pattern; pattern++)
        glob(*pattern, GLOB_NOSORT | (found.gl_pathc ? GLOB_APPEND : 0), NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat status;
        if (lstat(found.gl_pathv[i], &status) == 0 && !S_ISLNK(status.st_mode) &&
            access(found.gl_pathv[i], R_OK) == 0)
            hide(layout, found.gl_pathv[i]);
    }
    globfree(&found);
}
