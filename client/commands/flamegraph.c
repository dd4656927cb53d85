#include <limits.h>

#include "client/commands/diff.h"
#include "client/commands/stacks.h"
#include "client/formats/flame_svg.h"
#include "client/render/header.h"
#include "common/clock.h"

#define HOSTS_NAMED 5
#define DEFAULT_PATH "flamegraph.svg"
#define DEFAULT_SPAN_NS (5 * NS_PER_MINUTE)
#define DEFAULT_WIDTH_PX 1200
#define MIN_WIDTH_PX 200
#define MAX_WIDTH_PX 100000
/* A tenth of a pixel. Zooming makes even these readable. */
#define DEFAULT_MIN_PERCENT 0.01
/* A larger file is slow to open and to zoom. */
#define DEFAULT_MAX_BYTES 2000000

static const struct option_spec flamegraph_options[] = {
    {"output", 'o', "FILE", OPTION_FILE, "output",
     "write here (default: stdout or " DEFAULT_PATH ")", .local = true},
    OPTION_INLINE,
    {"title", 0, "TEXT", OPTION_TEXT, "title", "the heading", .local = true},
    {"width", 0, "PIXELS", OPTION_NUMBER, "width", "the width as an image (default: 1200)",
     .local = true},
    {"percent-limit", 0, "N", OPTION_PERCENT, "percent_limit",
     "leave out frames below N percent (default: from 0.01)", .local = true},
    {"diff", 0, NULL, OPTION_TRUE, "diff", "colour each frame by its change since a base",
     .local = true},
    {"locks", 0, NULL, OPTION_TRUE, "locks", "the same as -e lock", .local = true},
    {0},
};

static bool wants_diff(const json_object *settings) {
    return json_get(settings, "diff") || json_get(settings, "base") ||
           json_get(settings, "base_hosts") || json_get(settings, "base_since") ||
           json_get(settings, "base_until");
}

static double min_percent(const json_object *settings) {
    return json_get(settings, "percent_limit") ? json_get_double(settings, "percent_limit")
                                               : DEFAULT_MIN_PERCENT;
}

/* The filters as options. The span and the event have lines of their own. */
static void append_filters(struct buffer *out, const json_object *parameters,
                           const struct option_spec *options) {
    for (const struct option_spec *option = options; option->name; option++) {
        const json_object *items = json_get(parameters, option->key);

        for (size_t i = 0; option->help && i < json_length(items); i++) {
            if (i == 0)
                buffer_printf(out, " --%s", option->name);
            buffer_printf(out, "%c%s", i ? ',' : ' ', json_object_get_string(json_at(items, i)));
        }
    }
}

static void print_selection(struct output *output, struct client *client,
                            const json_object *hosts) {
    CLEANUP(buffer_release) struct buffer filters = {0}, names = {0};
    AUTO_JSON json_object *status = NULL;
    char own_name[HOST_NAME_MAX + 1] = "";
    const json_object *recording;

    if (!hosts && client_call(client, "Status", NULL, &status) == 0)
        gethostname(own_name, HOST_NAME_MAX);
    recording = json_get(status, "recording");
    const char *host = recording ? json_get_text(recording, "hostname") : own_name;

    for (size_t i = 0; i < MIN(json_length(hosts), HOSTS_NAMED); i++)
        buffer_printf(&names, "%s%s", i ? " " : "", json_text_at(hosts, i));
    if (json_length(hosts) > HOSTS_NAMED)
        buffer_printf(&names, " and %zu more", json_length(hosts) - HOSTS_NAMED);
    host = names.bytes ?: host;
    append_filters(&filters, client->parameters, filter_options);
    append_filters(&filters, client->parameters, flamegraph_options);
    output_comment(output, "Host: %s%s%s, filters:%s", *host ? host : "unknown",
                   client->input_path ? ", recording: " : "", client->input_path ?: "",
                   filters.size ? filters.bytes : " none");
    if (json_get(client->settings, "base"))
        output_comment(output, "Base recording: %s", json_get_text(client->settings, "base"));
}

/* The usual header without its "# ", as a new string. */
static char *subtitle_of(struct client *client, const json_object *reply, const json_object *base) {
    CLEANUP(buffer_release) struct buffer subtitle = {0};
    AUTO_FREE char *text = NULL;
    size_t size;
    struct output output = {.file = open_memstream(&text, &size)};

    if (!output.file)
        return NULL;
    print_selection(&output, client, json_get(reply, "hosts"));
    header_print_side(&output, base ? "Current" : "Span", reply);
    if (base) {
        header_print_side(&output, "Base", base);
        output_comment(&output,
                       "Red grew, blue shrank, and grey is within the noise. A stack is as "
                       "wide as on its heavier side.");
    }
    if (fclose(output.file) != 0)
        return NULL;
    for (char *rest = text; rest && *rest;)
        buffer_printf(&subtitle, "%s\n", strsep(&rest, "\n") + strlen("# "));
    return buffer_take(&subtitle);
}

static void set_scales(const struct client *client, const json_object *const *sides,
                       struct flame_style *style) {
    const char *per = json_get_text(client->settings, "per");
    bool two_recordings = client->input_path && json_get(client->settings, "base");
    bool per_run = style->in_bytes || (*per ? strcmp(per, "run") == 0 : two_recordings);

    style->differential = true;
    if (style->in_bytes)
        style->scaled_unit = "MiB";
    else if (style->by_time)
        style->scaled_unit = per_run ? "ms" : "ms/s";
    else
        style->scaled_unit = per_run ? "events" : "events/s";
    for (int side = 0; side < FLAME_SIDES; side++) {
        uint64_t covered_ns = json_get_u64(sides[side], "covered");

        style->side_missing |= !covered_ns;
        style->scales[side] = style->by_time ? 1.0 / NS_PER_MS : style->in_bytes ? 1.0 / MIB : 1;
        if (!per_run && covered_ns)
            style->scales[side] *= (double)NS_PER_SECOND / covered_ns;
    }
}

static const char *default_title(const json_object *reply) {
    if (strcmp(json_get_text(reply, "kind"), "cpu") == 0)
        return "CPU time";
    return stacks_kind(reply)->title ?: json_get_text(reply, "event");
}

static int draw(struct client *client, const json_object *reply, const json_object *base,
                struct buffer *out) {
    const json_object *settings = client->settings;
    AUTO_FREE char *subtitle = subtitle_of(client, reply, base);
    CLEANUP(flame_release) struct flame flame = {0};
    struct flame_style style = {
        .title =
            json_get(settings, "title") ? json_get_text(settings, "title") : default_title(reply),
        .subtitle = subtitle,
        .noun = stacks_kind(reply)->counts,
        .waits = stacks_kind(reply)->is_wait,
        .in_bytes = strcmp(json_get_text(reply, "unit"), "bytes") == 0,
        .width_px =
            json_get(settings, "width") ? json_get_u64(settings, "width") : DEFAULT_WIDTH_PX,
        .min_percent = min_percent(settings),
        .max_bytes = json_get(settings, "percent_limit") ? 0 : DEFAULT_MAX_BYTES,
    };
    int r = subtitle ? flame_add(&flame, reply, FLAME_CURRENT) : -ENOMEM;

    if (r == 0 && base)
        r = flame_add(&flame, base, FLAME_BASE);
    if (r == 0)
        r = flame_finish(&flame);
    if (r < 0)
        return r;

    /* Time is what two different events have in common, if each side with samples has it. */
    style.by_time = !style.in_bytes;
    for (int side = 0; side < FLAME_SIDES; side++)
        style.by_time &=
            flame.nodes.items[0].total[side].time_ns || !flame.nodes.items[0].total[side].samples;
    if (base)
        set_scales(client, (const json_object *[]){[FLAME_CURRENT] = reply, [FLAME_BASE] = base},
                   &style);
    return flame_write_svg(&flame, &style, out);
}

/*
 * The default base ends where the requested span starts. The reply's own start may be later, inside
 * a tick of rolled-up history, and that tick would then count on both sides.
 */
static int call_base(struct client *client, const json_object *reply, json_object **base) {
    uint64_t since_ns = json_get_u64(reply, "since"), until_ns = json_get_u64(reply, "until");
    uint64_t asked_ns = json_get(client->parameters, "since")
                            ? json_get_u64(client->parameters, "since")
                            : until_ns - MIN(until_ns, DEFAULT_SPAN_NS);
    AUTO_JSON json_object *span = json_object_new_object();
    int r;

    json_set_u64(span, "since", MIN(since_ns, asked_ns));
    json_set_u64(span, "until", until_ns);
    json_set(span, "hosts", json_object_get(json_get(reply, "hosts")));
    r = diff_call_base(client, "Stacks", client->parameters, span, base);
    if (r == 0 && !json_get_u64(*base, "covered"))
        output_warning("there is no history for the base; choose another with --base-since");
    return r;
}

static int flamegraph_run(struct client *client) {
    const char *path = json_get_text(client->settings, "output");
    uint64_t width_px = json_get_u64(client->settings, "width");
    CLEANUP(buffer_release) struct buffer content = {0};
    AUTO_JSON json_object *reply = NULL;
    AUTO_JSON json_object *base = NULL;
    int r;

    if (json_get(client->settings, "width") && (width_px < MIN_WIDTH_PX || width_px > MAX_WIDTH_PX))
        return client_fail_usage(client, "--width must be from %d to %d", MIN_WIDTH_PX,
                                 MAX_WIDTH_PX);
    if (json_get(client->settings, "locks"))
        json_set_text(client->parameters, "event", event_kinds[EVENT_LOCK].name);
    if (!*path && !client->json && isatty(STDOUT_FILENO))
        path = DEFAULT_PATH;

    /* What is small in one of several replies may be large in another, or in their sum. */
    if (!client->json && !client->hosts && !wants_diff(client->settings))
        json_set_double(client->parameters, "percent_limit", min_percent(client->settings));
    r = stacks_call(client, &reply);
    if (r == 0 && wants_diff(client->settings))
        r = call_base(client, reply, &base);
    if (r == 0 && (!client->json || *path)) {
        r = draw(client, reply, base, &content);
        if (r < 0)
            return client_fail(client, r, "cannot draw the stacks: %m");
        r = stacks_write(client, path, &content, reply);
    }
    if (r < 0 || !client->json)
        return r;
    if (base)
        json_set(reply, "base", TAKE_PTR(base));
    return client_print_json(client, reply);
}

const struct command command_flamegraph = {
    .name = "flamegraph",
    .summary = "Draw stacks as an interactive SVG",
    .options = flamegraph_options,
    .more_options = diff_base_options,
    .filters = true,
    .run = flamegraph_run,
};
