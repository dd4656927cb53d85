#include "daemon/pmu/terms.h"

#include <inttypes.h>
#include <math.h>

#include "common/text.h"
#include "daemon/pmu/pmus.h"

struct target {
    struct pmus *pmus;
    const char *pmu;
    struct event *event;
    struct perf_event_attr *attr;
    struct error *error;
    bool in_alias;
    char wanted[64]; /* a term that an alias leaves to the user, with `term=?` */
};

static int apply_all(struct target *target, const char *terms);

bool terms_is_alias_file(const char *name) {
    return !text_ends_with(name, ".scale") && !text_ends_with(name, ".unit") &&
           !text_ends_with(name, ".per-pkg") && !text_ends_with(name, ".snapshot");
}

static __u64 *config_word(struct perf_event_attr *attr, const char *name) {
    if (strcmp(name, "config") == 0)
        return &attr->config;
    if (strcmp(name, "config1") == 0)
        return &attr->config1;
    return strcmp(name, "config2") == 0 ? &attr->config2 : NULL;
}

/* `format` is like "config:0-7,32-35". The value's bits fill the field's from the lowest up. */
static int set_field(struct target *target, const char *name, char *format, uint64_t value) {
    __u64 *word = config_word(target->attr, strsep(&format, ":"));
    struct cpu_set bits = {0};
    uint64_t rest = value, mask;

    if (!word || !format || cpu_set_parse(&bits, format) < 0 || !bits.words[0])
        return error_set(target->error, -EINVAL,
                         "%s describes '%s' in a format that is not supported", target->pmu, name);
    mask = bits.words[0];
    *word &= ~mask;
    for (uint64_t left = mask; left; left &= left - 1, rest >>= 1)
        *word |= rest & 1 ? left & -left : 0;
    if (rest)
        return error_set(target->error, -EINVAL,
                         "%#" PRIx64 " is too big for '%s', which has %d bits", value, name,
                         __builtin_popcountll(mask));
    return 0;
}

static int apply_alias(struct target *target, const char *name, const char *terms) {
    CLEANUP(buffer_release) struct buffer text = {0};
    struct event *event = target->event;
    int r;

    target->in_alias = true;
    r = apply_all(target, terms);
    target->in_alias = false;
    if (pmus_read(target->pmus, &text, "%s/events/%s.scale", target->pmu, name) >= 0) {
        double scale = strtod(buffer_text(&text), NULL);

        event->scale = isnormal(scale) ? scale : 1;
    }
    if (pmus_read(target->pmus, &text, "%s/events/%s.unit", target->pmu, name) >= 0)
        snprintf(event->unit, sizeof(event->unit), "%s", buffer_text(&text));
    return r;
}

static int unknown_term(struct target *target, const char *name) {
    CLEANUP(string_pool_release) struct string_pool fields = {0};
    CLEANUP(buffer_release) struct buffer valid = {0};

    if (target->pmu)
        pmus_list(target->pmus, &fields, "%s/format", target->pmu);
    for (size_t i = 1; i < string_pool_count(&fields); i++)
        buffer_printf(&valid, "%s, ", string_pool_get(&fields, i));
    return error_set(target->error, -EINVAL,
                     "unknown term '%.100s'. Valid: %s%speriod, freq, name, branch_type%s", name,
                     buffer_text(&valid), target->pmu ? "config, config1, config2, " : "",
                     target->pmu ? ", and the PMU's events in `profctl list`" : "");
}

static int apply_number(struct target *target, const char *name, uint64_t value, bool bare) {
    CLEANUP(buffer_release) struct buffer text = {0};
    __u64 *word = target->pmu ? config_word(target->attr, name) : NULL;
    bool is_period = strcmp(name, "period") == 0;

    if (is_period || strcmp(name, "freq") == 0) {
        if (bare || !value || value > INT64_MAX)
            return error_set(target->error, -EINVAL, "'%s' needs a positive number", name);
        target->event->period = is_period ? value : 0;
        target->event->frequency = is_period ? 0 : value;
        return 0;
    }
    if (word) {
        *word = value;
        return 0;
    }
    if (!target->pmu)
        return unknown_term(target, name);
    if (pmus_read(target->pmus, &text, "%s/format/%s", target->pmu, name) >= 0 && text.size)
        return set_field(target, name, text.bytes, value);
    if (bare && !target->in_alias && terms_is_alias_file(name) &&
        pmus_read(target->pmus, &text, "%s/events/%s", target->pmu, name) >= 0)
        return apply_alias(target, name, buffer_text(&text));
    if (bare && *name == 'r' && text_parse_u64(name + 1, 16, &value) >= 0) {
        target->attr->config = value;
        return 0;
    }
    return unknown_term(target, name);
}

static int apply_one(struct target *target, char *term) {
    char *value = term, *name = text_trim(strsep(&value, "="));
    uint64_t number = 1;

    value = value ? text_trim(value) : NULL;
    if (value && *value && strcmp(name, "name") == 0) {
        free(target->event->name);
        target->event->name = strdup(value);
        return target->event->name ? 0 : -ENOMEM;
    }
    if (strcmp(name, "branch_type") == 0) {
        if (!value || (strcmp(value, "any") != 0 && strcmp(value, "no") != 0))
            return error_set(target->error, -EINVAL, "branch_type is either 'any' or 'no'");
        target->event->branches = strcmp(value, "any") == 0;
        return 0;
    }
    if (value && target->in_alias && strcmp(value, "?") == 0) {
        snprintf(target->wanted, sizeof(target->wanted), "%s", name);
        return 0;
    }
    if (value && text_parse_u64(value, 0, &number) < 0)
        return error_set(target->error, -EINVAL,
                         "the value '%.100s' of '%.100s' is not a 64-bit number", value, name);
    if (strcmp(name, target->wanted) == 0)
        *target->wanted = '\0';
    return apply_number(target, name, number, !value);
}

static int apply_all(struct target *target, const char *terms) {
    AUTO_FREE char *copy = strdup(terms);
    int r = copy ? 0 : -ENOMEM;

    for (char *rest = copy; r >= 0 && rest && *rest;)
        r = apply_one(target, strsep(&rest, ","));
    return r;
}

int terms_apply(struct pmus *pmus, const char *pmu, const char *terms, struct event *event,
                struct perf_event_attr *attr, struct error *error) {
    struct target target = {.pmus = pmus, .pmu = pmu, .event = event, .attr = attr, .error = error};
    int r = apply_all(&target, terms);

    if (r >= 0 && *target.wanted)
        return error_set(error, -EINVAL, "it needs a value for '%s'", target.wanted);
    return r;
}
