/*
 * Compiles a policy from parsed files.
 *
 * A policy's index is a stack. The lower layers are the indexes of its largest includes, which it
 * shares with other policies. The top layer is its own. That holds the targets of all other files,
 * and each target that two files have rules for, built anew from all of those rules. So precedence
 * is settled in one place, index.c, and a look-up takes the topmost layer that has the target.
 *
 * Grants are one more layer, over those of the policy that they are granted on.
 */
#include "policy/policy.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "policy/model.h"

/* Whether the file at this position of the source is at an earlier one too. */
static bool is_repeat(const struct policy_source *source, size_t position)
{
    for (size_t i = 0; i < position; i++) {
        if (source->parts[i].file == source->parts[position].file)
            return true;
    }
    return false;
}

const struct rule *policy_next_rule(const struct policy *policy, struct rule_walk *walk)
{
    for (; !walk->next; walk->part++) {
        if (walk->part == policy->source.count)
            return NULL;
        const struct file_content *content = policy->source.parts[walk->part].file->content;
        if (!is_repeat(&policy->source, walk->part))
            walk->next = walk->only_special ? content->special_rules : content->rules;
    }
    const struct rule *rule = walk->next;
    walk->next = walk->only_special ? rule->next_special : rule->next;
    return rule->widened && policy->widens_localhost ? rule->widened : rule;
}

/*
 * An include can be invalid alone and valid in a policy, which replaces one of two rules that
 * conflict. Such a file gets no index, and is built into the top layer of each policy.
 */
static void index_file(struct file_content *content)
{
    struct index *index = calloc(1, sizeof *index);
    struct buf ignored = {0};
    int result = index ? 0 : -ENOMEM;
    for (const struct rule *rule = content->rules; rule && result == 0; rule = rule->next) {
        result = index_claim(index, rule);
        if (result == 0)
            result = index_add(index, rule, (struct policy_place){0});
    }
    if (result == 0)
        result = index_build(index, &(struct index_stack){0}, &ignored);
    buf_free(&ignored);
    content->index_failed = result < 0;
    if (result == 0) {
        content->index = index;
    } else if (index) {
        index_free(index);
        free(index);
    }
}

/* The largest include that can be shared and is not yet; NULL if there is none. */
static struct file_content *find_shareable(const struct policy *policy)
{
    struct file_content *largest = NULL;
    for (size_t i = 0; i < policy->source.count; i++) {
        const struct policy_file *file = policy->source.parts[i].file;
        struct file_content *content = file->content;
        if (file->id && file->kind >= POLICY_FILE_INCLUDE && !content->index_failed &&
            content->rule_count > (largest ? largest->rule_count : 0) &&
            !index_stack_has(&policy->indexes, content->index))
            largest = content;
    }
    return largest;
}

static void share_includes(struct policy *policy)
{
    struct file_content *content;
    while (policy->indexes.count < INDEX_MAX_SHARED && (content = find_shareable(policy))) {
        if (!content->index)
            index_file(content);
        if (content->index && !index_stack_push(&policy->indexes, content->index))
            return;
    }
}

/* Whether a layer under the policy's own has the file's rules. */
static bool is_below(const struct policy *policy, const struct policy_file *file)
{
    return policy->base ? file->kind != POLICY_FILE_GRANTS
                        : index_stack_has(&policy->indexes, file->content->index);
}

/* Makes the top layer take each target of this file that the layers below cannot answer for. */
static int claim_targets(struct policy *policy, size_t position)
{
    const struct policy_file *file = policy->source.parts[position].file;
    const struct index *index = file->content->index;
    bool below = is_below(policy, file), repeats = is_repeat(&policy->source, position);
    /* Under grants, the base has settled every target that two files have. */
    if (below && (policy->base || (policy->indexes.count == 1 && !repeats)))
        return 0;
    for (const struct rule *rule = file->content->rules; rule; rule = rule->next) {
        /* A second copy of a rule changes nothing if it is the only rule for its target. */
        bool claims = !below || index_stack_has_other(&policy->indexes, index, rule) ||
                      (repeats && index_find(index, rule)->entry_count > 1);
        if (claims && index_claim(&policy->own, rule) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int add_rules(struct policy *policy, const struct policy_part *part)
{
    const struct file_content *content = part->file->content;
    policy->rule_count += content->rule_count;
    if (content->index && !index_intersects(&policy->own, content->index))
        return 0;
    for (const struct rule *rule = content->rules; rule; rule = rule->next) {
        if (index_add(&policy->own, rule, part->place) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int index_rules(struct policy *policy, struct buf *error)
{
    if (policy->base)
        policy->indexes = policy->base->indexes;
    else
        share_includes(policy);
    struct rule_walk walk = {.only_special = true};
    for (const struct rule *rule; (rule = policy_next_rule(policy, &walk));) {
        index_stack_note(&policy->indexes, rule);
        /* What `localhost` allows depends on the whole policy. */
        if (rule->widened && index_claim(&policy->own, rule) < 0)
            return -ENOMEM;
    }
    for (size_t i = 0; i < policy->source.count; i++) {
        if (claim_targets(policy, i) < 0)
            return -ENOMEM;
    }
    for (size_t i = 0; i < policy->source.count; i++) {
        if (add_rules(policy, &policy->source.parts[i]) < 0)
            return -ENOMEM;
    }
    int result = index_build(&policy->own, &policy->indexes, error);
    policy->indexes.layers[policy->indexes.count++] = &policy->own;
    return result;
}

static int read_files(struct policy *policy, struct buf *error)
{
    static const struct settings defaults;
    policy->settings = policy->profile = &defaults;
    for (size_t i = 0; i < policy->source.count; i++) {
        struct policy_file *file = policy->source.parts[i].file;
        int result = schema_parse(file, error);
        if (result < 0)
            return result;
        if (file->kind == POLICY_FILE_MAIN)
            policy->settings = &file->content->settings;
        if (file->kind == POLICY_FILE_PROFILE)
            policy->profile = &file->content->settings;
    }
    policy->mode =
        policy->source.mode != POLICY_ENFORCE ? policy->source.mode : policy->settings->mode;
    return 0;
}

static int collect_limited(struct policy *policy)
{
    struct rule_walk walk = {.only_special = true};
    for (const struct rule *rule; (rule = policy_next_rule(policy, &walk));) {
        if (rule->limits && index_holds(&policy->indexes, rule))
            rule_list_add(&policy->limited, rule);
    }
    return policy->limited.failed ? -ENOMEM : 0;
}

static int build(struct policy *policy, struct buf *error)
{
    char closed_hash[SHA256_HEX_SIZE];
    int result;
    if ((result = read_files(policy, error)) < 0 || (result = index_rules(policy, error)) < 0 ||
        (result = policy_check_credentials(policy, error)) < 0 ||
        (result = policy_compute_hashes(policy, closed_hash)) < 0)
        return result;
    policy_widen_localhost(policy);
    if (policy_collect_ports(policy) < 0 || policy_collect_siblings(policy) < 0 ||
        collect_limited(policy) < 0)
        return -ENOMEM;

    struct policy *closed = policy_closed(policy);
    *closed = *policy;
    closed->mode = POLICY_CLOSED;
    memcpy(closed->hash, closed_hash, sizeof closed_hash);
    return 0;
}

/*
 * The end of every way to make a policy. `result` and `cause` are those of making `source`, which
 * this takes, as it does `cause`. `base` may be NULL.
 */
static int finish(struct policy **made, struct policy *base, struct policy_source *source,
                  int result, struct buf *cause, struct buf *error)
{
    struct policy *policy = result == 0 ? calloc(2, sizeof *policy) : NULL;
    if (policy) {
        policy->owner = policy;
        policy->references = 1;
        policy->base = base ? policy_ref(base) : NULL;
        policy->source = *source;
        result = build(policy, cause);
    } else {
        policy_source_free(source);
        result = result < 0 ? result : -ENOMEM;
    }
    if (result < 0) {
        if (buf_size(cause) == 0)
            buf_printf(error, "cannot load the policy: %s", strerror(-result));
        text_escape(error, buf_data(cause), buf_size(cause));
        policy_unref(policy);
    }
    buf_free(cause);
    *made = result < 0 ? NULL : policy;
    return result;
}

int policy_parse(struct policy **policy, const struct policy_input *input, struct buf *error)
{
    struct policy_source source = {0};
    struct buf cause = {0};
    int result = source_load(&source, input, &cause);
    if (result < 0 || !input->previous || !policy_source_equal(&source, &input->previous->source))
        return finish(policy, NULL, &source, result, &cause, error);
    policy_source_free(&source);
    *policy = policy_ref(input->previous);
    return 0;
}

static int copy_parts(struct policy_source *to, const struct policy_source *from)
{
    int result = 0;
    to->mode = from->mode;
    for (size_t i = 0; result == 0 && i < from->count; i++)
        result = policy_source_add(to, policy_file_ref(from->parts[i].file), from->parts[i].place);
    return result;
}

int policy_compile(struct policy **policy, const struct policy_source *source, struct buf *error)
{
    struct policy_source copy = {0};
    int result = copy_parts(&copy, source);
    return finish(policy, NULL, &copy, result, &(struct buf){0}, error);
}

/* Grants come after --allow, and replace the rules of every include. */
static int insert_grants(struct policy_source *source, const struct buf *rules)
{
    struct buf text = {0};
    buf_append(&text, buf_data(rules), buf_size(rules));
    text.failed |= rules->failed;
    int result = policy_source_add(source, policy_file_new(POLICY_FILE_GRANTS, "", &text),
                                   (struct policy_place){.last_included = UINT16_MAX});
    if (result < 0)
        return result;
    struct policy_part *part = &source->parts[source->count - 1], grants = *part;
    for (; part > source->parts && part[-1].file->kind >= POLICY_FILE_INCLUDE; part--)
        part[0] = part[-1];
    *part = grants;
    return 0;
}

int policy_grant(struct policy **policy, struct policy *base, const struct buf *rules,
                 struct buf *error)
{
    assert(!base || (base == base->owner && !base->base));
    struct policy_source source = {0};
    int result = base ? copy_parts(&source, &base->source) : 0;
    if (result == 0)
        result = insert_grants(&source, rules);
    return finish(policy, base, &source, result, &(struct buf){0}, error);
}

struct policy *policy_closed(struct policy *policy)
{
    return policy->owner + 1;
}

struct policy *policy_ref(struct policy *policy)
{
    policy->owner->references++;
    return policy;
}

void policy_unref(struct policy *policy)
{
    while (policy && --policy->owner->references == 0) {
        struct policy *owner = policy->owner;
        policy = owner->base;
        siblings_free_domains(&owner->siblings.domains);
        struct buf *lists[] = {&owner->siblings.ports, &owner->siblings.watched, &owner->name_ports,
                               &owner->tcp_ports,      &owner->tcp_hosts,        &owner->limited};
        for (size_t i = 0; i < COUNT_OF(lists); i++)
            buf_free(lists[i]);
        index_free(&owner->own);
        policy_source_free(&owner->source);
        free(owner);
    }
}

const struct policy_source *policy_source(const struct policy *policy)
{
    return policy->base ? &policy->base->source : &policy->source;
}

struct policy *policy_base(struct policy *policy)
{
    return policy->base ? policy->base : policy->owner;
}

const struct buf *policy_grants(const struct policy *policy)
{
    static const struct buf none;
    for (size_t i = 0; i < policy->source.count; i++) {
        if (policy->source.parts[i].file->kind == POLICY_FILE_GRANTS)
            return &policy->source.parts[i].file->text;
    }
    return &none;
}

bool policy_has_grants(const struct policy *policy, const struct buf *rules)
{
    const struct buf *own = policy_grants(policy);
    return !rules->failed && buf_size(own) == buf_size(rules) &&
           memcmp(buf_data(own), buf_data(rules), buf_size(own)) == 0;
}

const char *policy_hash(const struct policy *policy)
{
    return policy->hash;
}

enum policy_mode policy_mode(const struct policy *policy)
{
    return policy->mode;
}

const char *policy_mode_name(enum policy_mode mode)
{
    static const char *const names[] = {[POLICY_ENFORCE] = "enforce",
                                        [POLICY_OBSERVE] = "observe",
                                        [POLICY_ASK] = "ask",
                                        [POLICY_CLOSED] = "closed"};
    return names[mode];
}

bool policy_reroutes(const struct policy *policy)
{
    return policy->settings->reroutes;
}

size_t policy_rule_count(const struct policy *policy)
{
    return policy->rule_count;
}
