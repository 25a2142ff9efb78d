#include "wire/variable.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/macros.h"

/* Over the name in capitals, between two underscores, and with one for each other sign. */
static const char *const secret_names[] = {
    "*TOKEN_*",        "*SECRET_*",       "*SECRETS_*",     "*PASSWORD_*",       "*PASSWD_*",
    "*PASSPHRASE_*",   "*_PASS_*",        "_?*_PWD_*",      "*_PAT_*",           "*APIKEY_*",
    "*_CREDENTIAL_*",  "*_CREDENTIALS_*", "*_KEY_",         "*_API_KEY_*",       "*_ACCESS_KEY_*",
    "*_PRIVATE_KEY_*", "*_AUTH_",         "*_AUTH_CONFIG_", "*_AUTHORIZATION_*", "*_COOKIE_",
    "*_JWT_*",
};

/* GPG_KEY, in the Python images, is a public fingerprint. */
static const char *const harmless_names[] = {"*_PUBLIC_KEY_", "_GPG_KEY_", "*_SESSION_COOKIE_"};

/* Under any name: a URL with a password, a private key, and some well-known kinds of token. */
static const char *const secret_values[] = {
    "*://+([!/:@ ]):+([!/@ ])@*",
    "*-----BEGIN*PRIVATE KEY-----*",
    "@(gh[opsur]_|github_pat_|glpat-|sk-|xox[abp]-|hf_|AKIA|ASIA)????????????????*",
};

static bool matches_any(const char *const *patterns, size_t count, const char *text)
{
    for (size_t i = 0; i < count; i++) {
        if (fnmatch(patterns[i], text, FNM_EXTMATCH) == 0)
            return true;
    }
    return false;
}

bool variable_is_credential(const char *entry)
{
    size_t name_size = strcspn(entry, "=");
    const char *value = entry + name_size + (entry[name_size] == '=');
    if (!value[0] || strstr(value, CREDENTIAL_PLACEHOLDER))
        return false;
    char folded[256] = "_", start[256];
    size_t size = 1;
    for (; size <= name_size && size < sizeof folded - 2; size++) {
        unsigned char c = (unsigned char)entry[size - 1];
        folded[size] = isalnum(c) ? (char)toupper(c) : '_';
    }
    folded[size] = '_';
    /* The patterns for values can take time that grows with a power of the length. */
    snprintf(start, sizeof start, "%s", value);
    return matches_any(secret_values, COUNT_OF(secret_values), start) ||
           (matches_any(secret_names, COUNT_OF(secret_names), folded) &&
            !matches_any(harmless_names, COUNT_OF(harmless_names), folded));
}
