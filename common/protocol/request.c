#include "common/protocol/request.h"

#include "common/clock.h"
#include "common/protocol/wait_reason.h"

/* Sums of two times then fit in 64 bits. */
#define MAX_TIME_NS INT64_MAX
#define MAX_STEP_NS (36500 * NS_PER_DAY)
#define MAX_COUNT INT64_MAX

#define AT(member) offsetof(struct request, member)
#define BOOL(member) FIELD_BOOL, AT(member), 0
#define NUMBER(member, max) FIELD_NUMBER, AT(member), max
#define PERCENT(member) FIELD_PERCENT, AT(member), 100
#define TEXT(member) FIELD_TEXT, AT(member), 0
#define CHOICE(member) FIELD_CHOICE, AT(member), 0
#define NUMBERS(member) FIELD_NUMBERS, AT(member), REQUEST_MAX_NUMBERS
#define LIST(member) FIELD_LIST, AT(member), REQUEST_MAX_TEXTS
#define KEYS FIELD_KEYS, AT(keys), REQUEST_MAX_TEXTS
#define QUOTE(words) #words
#define SPELL(number) QUOTE(number)
#define USERS NUMBERS
#define CPUS NUMBERS
#define FILTER_ROW(name, type, option, letter, argument, help)                                     \
    {NULL, #name, type(filter.name), .doc = "Only " help "."},

static const char *graph_order_name(size_t position) {
    return (const char *[]){"none", "caller", "callee", NULL}[MIN(position, 3)];
}

const char *shown_frames_name(size_t position) {
    return (const char *[]){"all", "app", NULL}[MIN(position, 2)];
}

static const char *syntax_name(size_t position) {
    return (const char *[]){"att", "intel", NULL}[MIN(position, 2)];
}

/* clang-format off */
const struct request_field request_fields[] = {
    {NULL, "since", NUMBER(filter.since_ns, MAX_TIME_NS),
     .doc = "The default is the last 5 minutes, or all of a recording or session."},
    {NULL, "until", NUMBER(filter.until_ns, UINT64_MAX), .doc = "The default is now."},
    {NULL, "event", TEXT(filter.event), .doc = "The default is the first that is sampled."},
    {NULL, "session", BOOL(filter.session), .doc = "Ask about what Record sampled, not history."},
    {NULL, "frames", CHOICE(filter.frames), "\"all\"",
     "With app, a runtime's native code and inlined standard libraries count as their callers.",
     shown_frames_name, "choice of frames"},
    {NULL, "types", FIELD_LOCK_TYPES, AT(filter.lock_types), REQUEST_MAX_TEXTS,
     .doc = "Only lock waits of these types. The default is the kernel's; this implies \"lock\"."},
    {NULL, "reasons", FIELD_CHOICES, AT(filter.reasons), REQUEST_MAX_TEXTS, NULL,
     "Only waits for these reasons. Wall time leaves idle out by default; this implies \"wall\".",
     wait_reason_name, "reason"},
    FILTER_LISTS(FILTER_ROW)

    {"Record", "events", TEXT(recorded_events),
     .doc = "In perf's syntax. The default is cycles, else cpu-clock."},
    {"Record", "frequency", NUMBER(frequency_hz, UINT32_MAX), "0", .doc = "0 is 997."},
    {"Record", "duration", NUMBER(duration_ns, MAX_TIME_NS), "0",
     .doc = "How long the client means to record, so that it learns now if that is too long."},
    {"Record", "stop", BOOL(stop), .doc = "Stop sampling."},

    {"DebugFiles", "lent", LIST(lent),
     .doc = "\"BUILD_ID=FD\": a file of the caller's own, which it keeps open as that descriptor."},

    {"Report", "sort", KEYS, "[\"comm\", \"dso\", \"sym\"]", .doc = "Sort keys."},
    {"Report", "children", BOOL(children), .doc = "Count samples for their callers too."},
    {"Report", "graph", CHOICE(graph), NULL, "Give call graphs.", graph_order_name,
     "call graph order"},
    {"Report", "inline", BOOL(inlines), .doc = "Give inlined functions."},
    {"Report", "limit", NUMBER(limit, MAX_COUNT), "0", .doc = "The most entries; 0 is all."},
    {"Report", "percent_limit", PERCENT(percent_limit), .doc = "Leave out smaller entries."},
    {"Report", "graph_percent_limit", PERCENT(graph_percent_limit),
     .doc = "Leave out smaller branches. The default is percent_limit, or else 0.5."},
    {"Report", "packed", BOOL(packed), .doc = "Give `listing`, which is private to profctl."},

    {"Stacks", "labels", KEYS, "[\"comm\"]",
     .doc = "Sort keys to keep apart, other than dso, sym, srcline and kind."},
    {"Stacks", "addresses", BOOL(addresses), .doc = "Keep instructions apart, with source lines."},
    {"Stacks", "percent_limit", PERCENT(percent_limit),
     .doc = "Calls with a smaller share may be left off the ends of stacks."},
    {"Stacks", "inline", BOOL(inlines), .doc = "Give inlined functions."},

    {"Annotate", "symbol", TEXT(symbol),
     .doc = "As reports name it, then \"@ADDRESS\" if it is ambiguous. The default is the hottest."},
    {"Annotate", "events", FIELD_LIST, AT(events), REQUEST_MAX_EVENTS,
     .doc = "In place of `event`."},
    {"Annotate", "syntax", CHOICE(syntax), "\"att\"", "Of x86-64 code.", syntax_name, "syntax"},
    {"Annotate", "lines", BOOL(lines), "true", .doc = "Give source lines, which takes longer."},
    {"Annotate", "by_line", BOOL(by_line), .doc = "Give a language's function without its machine code."},
    {"Annotate", "packed", BOOL(packed), .doc = "Give `listing`, which is private to profctl."},

    {"Locks", "locks", LIST(locks), .doc = "Names or hex addresses of locks."},
    {"Locks", "functions", LIST(functions),
     .doc = "Only waits whose stack has a function with one of these in its name."},
    {"Locks", "by_thread", BOOL(by_thread), .doc = "Key entries by the waiter."},
    {"Locks", "by_owner", BOOL(by_owner), .doc = "Key entries by the lock's owner."},
    {"Locks", "by_lock", BOOL(by_lock), .doc = "Key entries by the lock."},
    {"Locks", "by_cgroup", BOOL(by_cgroup), .doc = "Key entries by the waiter's cgroup."},
    {"Locks", "holders", BOOL(holders),
     .doc = "Key entries also by the function that held the lock. Futexes are then included."},
    {"Locks", "key", CHOICE(lock_key), "\"wait_total\"", "The figure to sort by, falling.",
     lock_field_name, "sort key"},
    {"Locks", "limit", NUMBER(limit, MAX_COUNT), "0", .doc = "The most entries; 0 is all."},
    {"Locks", "stacks", BOOL(stacks), .doc = "Give each entry's heaviest stacks."},
    {"Locks", "stack_limit", NUMBER(stack_limit, MAX_COUNT), SPELL(REQUEST_LOCK_STACKS),
     .doc = "The most stacks of an entry; 0 is all."},
    {"Locks", "histogram", BOOL(histogram), .doc = "Give each entry's waits by length."},
    {"Locks", "max_stack", NUMBER(max_stack, MAX_COUNT), "0",
     .doc = "The most frames, from the caller up, to give and to search for `functions`; 0 is all."},
    {"Locks", "stack_skip", NUMBER(stack_skip, MAX_COUNT), "0",
     .doc = "Take the caller this many frames further up."},

    {"Waits", "sort", KEYS, "[\"comm\", \"reason\", \"sym\"]", .doc = "Sort keys; sym is the site."},
    {"Waits", "wakers", BOOL(wakers), .doc = "Key entries also by who ended the waits."},
    {"Waits", "now", BOOL(now), .doc = "Give the waits in progress, whatever the span."},
    {"Waits", "graph", CHOICE(graph), NULL, "Give call graphs.", graph_order_name,
     "call graph order"},
    {"Waits", "graph_percent_limit", PERCENT(graph_percent_limit),
     .doc = "Leave out smaller branches. The default is 0.5."},
    {"Waits", "limit", NUMBER(limit, MAX_COUNT), "0", .doc = "The most entries; 0 is all."},

    {"Memory", "sort", KEYS, "[\"comm\", \"sym\"]", .doc = "Sort keys; sym is the site."},
    {"Memory", "graph", CHOICE(graph), NULL, "Give call graphs.", graph_order_name,
     "call graph order"},
    {"Memory", "graph_percent_limit", PERCENT(graph_percent_limit),
     .doc = "Leave out smaller branches. The default is 0.5."},
    {"Memory", "limit", NUMBER(limit, MAX_COUNT), "0",
     .doc = "The most entries, and the most processes; 0 is all."},

    {"Diff", "base_since", NUMBER(base_since_ns, MAX_TIME_NS), "0",
     .doc = "By default the base is as long as the filter's span, and ends where that starts."},
    {"Diff", "base_until", NUMBER(base_until_ns, MAX_TIME_NS), "0", .doc = "The base's end."},
    {"Diff", "base_builds", LIST(base_builds),
     .doc = "Compare these with `builds`, each over the part of its span in which it ran."},
    {"Diff", "sort", KEYS, .doc = "The default is dso and sym, or comm for time off the CPU."},
    {"Diff", "locks", BOOL(of_locks), .doc = "Compare lock waits, by caller and type."},
    {"Diff", "totals", BOOL(totals), .doc = "Compare the spans' totals, not their rates."},
    {"Diff", "limit", NUMBER(limit, MAX_COUNT), "0", .doc = "The most entries; 0 is all."},
    {"Diff", "one_side", BOOL(one_side),
     .doc = "Give the filter's span alone, to be compared with one from elsewhere."},

    {"Explain", "limit", NUMBER(limit, MAX_COUNT), "0", .doc = "The most findings; 0 is all."},

    {"Timeline", "step", NUMBER(step_ns, MAX_STEP_NS),
     .doc = "It is rounded up to a multiple of the coarsest history in the span."},
    {"Timeline", "sort", KEYS, .doc = "The default is comm and sym, or comm for time off the CPU."},
    {"Timeline", "limit", NUMBER(limit, MAX_COUNT), SPELL(REQUEST_STEP_ENTRIES),
     .doc = "Entries for each step."},
    {0},
};
/* clang-format on */
