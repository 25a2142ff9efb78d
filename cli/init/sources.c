/* Where each tool says which servers it uses. No registry is known here: the tools are asked. */
#include <glob.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/init/init.h"
#include "sys/files.h"
#include "sys/path.h"

#define ARGV(...) ((const char *const[]){__VA_ARGS__, NULL})
#define BLANKS "[[:blank:]]*"
#define FILE_MAX_BYTES MIB

struct search {
    const char *project;
    struct source source;
    source_visitor *visit;
    void *context;
    size_t count; /* of sources */
};

static const char *variable(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value ? value : otherwise;
}

static void found(struct search *search, const char *url)
{
    search->source.url = url;
    search->visit(search->context, &search->source);
    search->count++;
}

/* Takes the URLs in what `pattern` matches, line by line. Returns whether there are any. */
static bool scan(struct search *search, const char *text, const char *pattern)
{
    size_t before = search->count;
    regex_t regex;
    if (regcomp(&regex, pattern, REG_EXTENDED | REG_NEWLINE | REG_ICASE))
        return false;
    text += strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    for (regmatch_t match; *text && regexec(&regex, text, 1, &match, 0) == 0;) {
        char *line = strndup(text + match.rm_so, (size_t)(match.rm_eo - match.rm_so)), *rest = line;
        for (const char *word; (word = strsep(&rest, " \t\r\"',|=\\")) && *word != '#';) {
            const char *url = strcasestr(word, "http");
            if (url && strstr(url, "://"))
                found(search, url);
        }
        free(line);
        text += match.rm_eo;
        text += strcspn(text, "\n");
    }
    regfree(&regex);
    return search->count > before;
}

static bool scan_output(struct search *search, const char *const *argv, const char *pattern)
{
    struct buf output = {0};
    bool any = tools_ask(argv, &output) == 0 && scan(search, buf_text(&output), pattern);
    buf_free(&output);
    return any;
}

/* The paths under `directory` that match. The caller frees the list. */
static glob_t list(const char *directory, const char *pattern)
{
    struct buf whole = {0};
    glob_t paths = {0};
    for (; *directory; directory++)
        buf_printf(&whole, "%s%c", strchr("\\*?[", *directory) ? "\\" : "", *directory);
    buf_printf(&whole, "/%s", pattern);
    glob(buf_text(&whole), 0, NULL, &paths);
    buf_free(&whole);
    return paths;
}

static bool scan_files(struct search *search, const char *directory, const char *names,
                       const char *pattern)
{
    glob_t paths = list(directory, names);
    bool any = false;
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        struct buf text = {0};
        if (directory == search->project)
            search->source.file = paths.gl_pathv[i] + strlen(directory) + 1;
        if (file_read_regular(paths.gl_pathv[i], FILE_MAX_BYTES, &text) == 0)
            any |= scan(search, buf_text(&text), pattern);
        search->source.file = NULL;
        buf_free(&text);
    }
    globfree(&paths);
    return any;
}

/* A submodule's URL may be relative to the first remote's. */
static void take_git_url(struct search *search, const char *url, const char *base)
{
    size_t size = strlen(base);
    const char *rest = url;
    for (; strncmp(rest, "../", 3) == 0; rest += 3) {
        while (size > 0 && base[size - 1] != '/' && base[size - 1] != ':')
            size--;
        size -= size > 0 && strncmp(rest + 3, "../", 3) == 0;
    }
    struct buf whole = {0};
    buf_printf(&whole, "%.*s%s", rest == url ? 0 : (int)size, base, rest);
    found(search, buf_text(&whole));
    buf_free(&whole);
}

/* Each line of either answer has a name, and then a URL. */
static void search_git(struct search *search)
{
    struct buf remotes = {0}, modules = {0};
    char path[PATH_MAX], url[2048], first[sizeof url] = "";
    tools_ask(ARGV("git", "-C", search->project, "remote", "-v"), &remotes);
    for (const char *at = buf_text(&remotes); *at; at += *at == '\n') {
        size_t size = strcspn(at, "\n");
        if (!memmem(at, size, "(push)", 6) && sscanf(at, "%*s %2047s", url) == 1) {
            found(search, url);
            if (!*first || strncmp(at, "origin\t", 7) == 0)
                memcpy(first, url, sizeof url);
        }
        at += size;
    }
    search->source.file = ".gitmodules";
    tools_ask(ARGV("git", "config", "--file", path_join(path, search->project, ".gitmodules"),
                   "--get-regexp", "^submodule\\..*\\.url$"),
              &modules);
    for (const char *at = buf_text(&modules); (at = strstr(at, ".url ")); at += strcspn(at, "\n"))
        if (sscanf(at, ".url %2047s", url) == 1)
            take_git_url(search, url, first);
    buf_free(&remotes);
    buf_free(&modules);
}

static void search_npm(struct search *search)
{
    static const char setting[] = "^" BLANKS "(@[^=]*:)?registry" BLANKS "=.*";
    scan_output(search, ARGV("npm", "config", "list", "--json"), "\"(@[^\"]*:)?registry\":.*");
    /* npm does not show a URL that holds a password. */
    scan_files(search, variable("HOME", ""), ".npmrc", setting);
    scan_files(search, search->project, ".npmrc", setting);
    scan_files(search, search->project, ".yarnrc.yml", "^" BLANKS "npmRegistryServer:.*");
}

static void search_pip(struct search *search)
{
    struct buf settings = {0};
    tools_ask(ARGV("python3", "-m", "pip", "config", "list"), &settings);
    if (!scan(search, buf_text(&settings), "\\.index-url=.*"))
        scan_output(search,
                    ARGV("python3", "-c",
                         "from pip._internal.models.index import PyPI as default\n"
                         "print(default.simple_url, 'https://' + default.file_storage_domain)"),
                    ".+");
    scan(search, buf_text(&settings), "\\.(extra-index-url|find-links)=.*");
    buf_free(&settings);
    scan_files(search, search->project, "requirements*.txt",
               "^" BLANKS "(-i|-f|--(extra-)?index-url|--find-links).*");
    scan_files(search, search->project, "pyproject.toml",
               "^" BLANKS "((extra-)?index-)?url" BLANKS "=.*");
}

/* cargo cannot be asked. Its cache names each index that it has used, and that one's downloads. */
static void search_cargo(struct search *search)
{
    static const char mirror[] = "^" BLANKS "registry" BLANKS "=.*";
    static const char other[] = "^[^#]*index" BLANKS "=.*";
    char home[PATH_MAX];
    path_join(home, variable("HOME", ""), variable("CARGO_HOME", ".cargo"));
    bool is_replaced = scan_files(search, home, "config.toml", mirror);
    is_replaced |= scan_files(search, home, "config", mirror);
    scan_files(search, home, "config.toml", other);
    glob_t cached = is_replaced ? (glob_t){0} : list(home, "registry/index/*-*/config.json");
    for (size_t i = 0; i < cached.gl_pathc; i++) {
        char directory[PATH_MAX], url[NAME_MAX + 16];
        const char *name = path_name(path_parent(directory, cached.gl_pathv[i]));
        (void)snprintf(url, sizeof url, "https://%.*s/", (int)(strrchr(name, '-') - name), name);
        found(search, url);
        scan_files(search, directory, "config.json", "\"dl\": *\"[^\"{]*");
    }
    globfree(&cached);
    scan_files(search, search->project, ".cargo/config.toml", mirror);
    scan_files(search, search->project, ".cargo/config.toml", other);
}

/* GOSUMDB is "off", or a host with an optional "+KEY" and URL. */
static void search_go(struct search *search)
{
    struct buf sums = {0}, url = {0};
    scan_output(search, ARGV("go", "env", "GOPROXY"), ".+");
    tools_ask(ARGV("go", "env", "GOSUMDB"), &sums);
    buf_printf(&url, "https://%.*s/", (int)strcspn(buf_text(&sums), "+ \n"), buf_text(&sums));
    if (!scan(search, buf_text(&sums), ".+") && strchr(buf_text(&url), '.'))
        found(search, buf_text(&url));
    buf_free(&sums);
    buf_free(&url);
}

static void search_apt(struct search *search)
{
    scan_output(search,
                ARGV("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"),
                ".+");
}

static bool has_any(const char *project, const char *const *patterns)
{
    bool any = false;
    for (; *patterns && !any; patterns++) {
        glob_t paths = list(project, *patterns);
        any = paths.gl_pathc > 0;
        globfree(&paths);
    }
    return any;
}

void sources_search(const char *project, source_visitor *visit, void *context)
{
    const struct {
        const char *name;
        void (*search)(struct search *search);
        const char *const *signs; /* of a project that uses it; NULL for any project */
    } tools[] = {
        {"git", search_git, NULL},
        {"npm", search_npm, ARGV("package.json", "*/package.json", ".npmrc")},
        {"pip", search_pip,
         ARGV("requirements*.txt", "*/requirements*.txt", "pyproject.toml", "*/pyproject.toml",
              "setup.py", "Pipfile")},
        {"cargo", search_cargo, ARGV("Cargo.toml", "*/Cargo.toml")},
        {"go", search_go, ARGV("go.mod", "*/go.mod")},
        {"apt", search_apt, ARGV("debian/control", "Dockerfile", "Aptfile", "apt.txt")},
    };
    for (size_t i = 0; i < COUNT_OF(tools); i++) {
        struct search search = {project, {.tool = tools[i].name}, visit, context, 0};
        if (tools[i].signs && !has_any(project, tools[i].signs))
            continue;
        tools[i].search(&search);
        if (search.count == 0 && tools[i].signs)
            found(&search, NULL);
    }
}
