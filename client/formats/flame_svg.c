#include "client/formats/flame_svg.h"

#include <math.h>

#include "client/formats/flame_script.h"
#include "client/render/format.h"
#include "common/text.h"

/* In pixels. flame_script.js repeats the first five. */
#define MARGIN 10
#define GAP 0.6
#define TEXT_PADDING 3
#define CHARACTER_WIDTH 7.25
#define BASELINE 13
#define ROW_HEIGHT 18
#define TITLE_HEIGHT 34
#define LINE_HEIGHT 16
#define FOOTER_HEIGHT 30

/* A change of this many standard deviations is taken for real. */
#define SIGNIFICANT_DEVIATIONS 3

static const char style_sheet[] =
    "text{font:12px monospace;fill:#1c1c1c;white-space:pre}"
    "#title{font:bold 17px sans-serif}"
    ".note{font:12px sans-serif;fill:#555}"
    "#details{stroke:#fff;stroke-width:6;paint-order:stroke;pointer-events:none}"
    "#frames g{cursor:pointer}"
    "#frames text{pointer-events:none}"
    "#frames g:hover rect{stroke:#000;stroke-width:1}"
    "#frames .above{opacity:.45}"
    "#frames .match rect{fill:#d966e8}"
    "#frames .hidden{display:none}";

/* Shares of the whole width. */
struct box {
    double left;
    double width;
    double next_left; /* of the next child */
};

struct painter {
    const struct flame *flame;
    const struct flame_style *style;
    struct buffer *out;
    struct box *boxes;
    double min_percent;
    unsigned max_depth;
};

struct hsl {
    double hue;
    double saturation;
    double lightness;
};

static void append_xml(struct buffer *out, const char *printable, size_t size) {
    static const char *const entities[128] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&quot;"};

    for (size_t i = 0; i < size; i++) {
        uint8_t byte = printable[i];

        if (byte < ARRAY_SIZE(entities) && entities[byte])
            buffer_append_text(out, entities[byte]);
        else
            buffer_append_byte(out, byte);
    }
}

/* Appends any text, cut to `max_cells` with ".." at its end. */
static void append_text(struct buffer *out, const char *text, size_t max_cells) {
    AUTO_FREE char *printable = text_printable(text);

    if (!printable)
        out->failed = true;
    else if (display_width(printable) <= max_cells)
        append_xml(out, printable, strlen(printable));
    else if (max_cells > 3) {
        append_xml(out, printable, display_prefix(printable, max_cells - 2));
        buffer_append_text(out, "..");
    }
}

static double weight_of(const struct flame_style *style, const struct flame_amount *amounts,
                        enum flame_side side) {
    double weight = style->by_time ? amounts[side].time_ns : amounts[side].period;

    return style->differential ? weight * style->scales[side] : weight;
}

/* A stack is as wide as on its heavier side, so that code which has gone still shows. */
static void lay_out(struct painter *painter) {
    const struct flame *flame = painter->flame;
    const struct flame_node *nodes = flame->nodes.items;
    struct box *boxes = painter->boxes;
    double whole;

    for (size_t i = flame->nodes.count; i--;) {
        boxes[i].width += fmax(weight_of(painter->style, nodes[i].self, FLAME_CURRENT),
                               weight_of(painter->style, nodes[i].self, FLAME_BASE));
        if (i)
            boxes[nodes[i].parent].width += boxes[i].width;
    }
    whole = boxes[0].width;
    boxes[0].width = 1;
    for (uint32_t at = flame_next(flame, 0, true); at; at = flame_next(flame, at, true)) {
        struct box *box = &boxes[at], *parent = &boxes[nodes[at].parent];

        box->width = whole > 0 ? box->width / whole : 0;
        box->left = box->next_left = parent->next_left;
        if (100 * box->width < painter->min_percent)
            continue;
        parent->next_left += box->width;
        painter->max_depth = MAX(painter->max_depth, nodes[at].depth);
    }
}

/* Counts are taken to be Poisson, each sample adding its side's mean weight. */
static bool change_is_significant(const struct flame_style *style, const struct flame_node *node) {
    double variance = 0, weights[FLAME_SIDES];

    if (style->side_missing)
        return false;
    for (int side = 0; side < FLAME_SIDES; side++) {
        weights[side] = weight_of(style, node->total, side);
        if (node->total[side].samples)
            variance += weights[side] * weights[side] / node->total[side].samples;
    }
    return fabs(weights[FLAME_CURRENT] - weights[FLAME_BASE]) >
           SIGNIFICANT_DEVIATIONS * sqrt(variance);
}

static struct hsl colour_of_change(const struct flame_style *style, const struct flame_node *node) {
    double now = weight_of(style, node->total, FLAME_CURRENT);
    double before = weight_of(style, node->total, FLAME_BASE);

    if (!change_is_significant(style, node))
        return (struct hsl){0, 0, 0.87};
    return (struct hsl){now > before ? 4 : 212, 0.9,
                        0.88 - 0.24 * fabs(now - before) / fmax(now, before)};
}

/* The shade comes from the name, so that a function looks the same in every graph. */
static struct hsl colour_of_node(const struct painter *painter, const struct flame_node *node) {
    const char *name = string_pool_get(&painter->flame->strings, node->name);
    uint64_t hash = hash_bytes(name, strlen(name));
    double turn = (hash & 0xff) / 255.0, lightness = 0.64 + (hash >> 8 & 0xff) / 255.0 * 0.1;
    double hue = painter->style->waits ? 195 + 30 * turn : 12 + 36 * turn;

    if (painter->style->differential)
        return colour_of_change(painter->style, node);
    if (!node->is_code)
        return (struct hsl){220, 0.12, 0.82};
    if (node->kind == FRAME_KIND_KERNEL)
        return (struct hsl){135 + 35 * turn, 0.45, lightness};
    if (node->kind >= FRAME_KIND_PYTHON)
        return (struct hsl){255 + 35 * turn, 0.7, lightness + 0.1};
    return (struct hsl){hue, 0.9, node->inlined ? 0.85 : lightness};
}

/* As #rrggbb, since not every viewer of SVG knows hsl(). */
static void append_colour(struct buffer *out, struct hsl colour) {
    static const double phases[] = {0, 8, 4};
    double reach = colour.saturation * fmin(colour.lightness, 1 - colour.lightness);

    buffer_append_byte(out, '#');
    for (size_t i = 0; i < ARRAY_SIZE(phases); i++) {
        double k = fmod(phases[i] + colour.hue / 30, 12);
        double value = colour.lightness - reach * fmax(-1, fmin(fmin(k - 3, 9 - k), 1));

        buffer_printf(out, "%02x", (unsigned)lround(255 * value));
    }
}

static void append_change(const struct painter *painter, const struct flame_node *node) {
    const struct flame_style *style = painter->style;
    double now = weight_of(style, node->total, FLAME_CURRENT);
    double before = weight_of(style, node->total, FLAME_BASE);

    buffer_printf(painter->out, " (%.2f to %.2f %s, ", before, now, style->scaled_unit);
    if (!change_is_significant(style, node))
        buffer_append_text(painter->out,
                           style->side_missing ? "not comparable)" : "within the noise)");
    else if (before <= 0 || now <= 0)
        buffer_append_text(painter->out, now > 0 ? "new)" : "gone)");
    else
        buffer_printf(painter->out, "%+.0f%%)", 100 * (now - before) / before);
}

/* The script takes the name to end at the first line's last " (". */
static void append_tooltip(const struct painter *painter, uint32_t at, const char *name) {
    const struct flame_node *node = &painter->flame->nodes.items[at];
    const struct flame_amount *total = &node->total[FLAME_CURRENT];
    struct formatted amount = painter->style->in_bytes ? format_bytes(total->period)
                              : total->time_ns         ? format_duration(total->time_ns)
                                                       : (struct formatted){""};
    struct buffer *out = painter->out;

    append_text(out, name, SIZE_MAX);
    if (painter->style->differential)
        append_change(painter, node);
    else
        buffer_printf(out, " (%s %s, %s%s%.2f%%)", format_count(total->samples).text,
                      painter->style->noun, amount.text, *amount.text ? ", " : "",
                      100 * painter->boxes[at].width);
    if (node->dso) {
        buffer_append_text(out, node->inlined ? "\ninlined in " : "\nin ");
        append_text(out, string_pool_get(&painter->flame->strings, node->dso), SIZE_MAX);
    }
}

static void append_frame(const struct painter *painter, uint32_t at) {
    const struct flame_node *node = &painter->flame->nodes.items[at];
    const char *name = at ? string_pool_get(&painter->flame->strings, node->name) : "all";
    double whole = painter->style->width_px - 2 * MARGIN;
    const struct box *box = &painter->boxes[at];
    double x = MARGIN + box->left * whole, width = box->width * whole;
    size_t cells = (size_t)fmax(0, (width - 2 * TEXT_PADDING) / CHARACTER_WIDTH);
    unsigned y = (painter->max_depth - node->depth) * ROW_HEIGHT;
    struct buffer *out = painter->out;

    buffer_printf(out, "<g data-box=\"%.7f %.7f %u\"><title>", box->left, box->width, node->depth);
    append_tooltip(painter, at, name);
    buffer_printf(out, "</title><rect x=\"%.1f\" y=\"%u\" width=\"%.2f\" height=\"%d\" fill=\"", x,
                  y, width - fmin(GAP, width / 4), ROW_HEIGHT - 1);
    append_colour(out, colour_of_node(painter, node));
    buffer_append_text(out, "\"/>");
    if (cells) {
        buffer_printf(out, "<text x=\"%.1f\" y=\"%u\">", x + TEXT_PADDING, y + BASELINE);
        append_text(out, name, cells);
        buffer_append_text(out, "</text>");
    }
    buffer_append_text(out, "</g>\n");
}

static size_t count_lines(const char *text) {
    size_t count = 0;

    for (; (text = strchr(text, '\n')); text++)
        count++;
    return count;
}

static void append_heading(const struct painter *painter) {
    AUTO_FREE char *subtitle = strdup(painter->style->subtitle);
    unsigned y = TITLE_HEIGHT + LINE_HEIGHT - 6;
    struct buffer *out = painter->out;

    buffer_printf(out, "<text id=\"title\" x=\"%d\" y=\"%d\">", MARGIN, TITLE_HEIGHT - 10);
    append_text(out, painter->style->title, SIZE_MAX);
    buffer_append_text(out, "</text>\n");
    out->failed |= !subtitle;
    for (char *rest = subtitle; rest && *rest; y += LINE_HEIGHT) {
        buffer_printf(out, "<text class=\"note\" x=\"%d\" y=\"%u\">", MARGIN, y);
        append_text(out, strsep(&rest, "\n"), SIZE_MAX);
        buffer_append_text(out, "</text>\n");
    }
    if (painter->min_percent > painter->style->min_percent)
        buffer_printf(out,
                      "<text class=\"note\" x=\"%d\" y=\"%u\">Boxes below %.3f%% are left out to "
                      "keep this file small. --percent-limit shows them.</text>\n",
                      MARGIN, y, painter->min_percent);
}

static int paint(const struct flame *flame, const struct flame_style *style, double min_percent,
                 struct buffer *out) {
    AUTO_FREE struct box *boxes = calloc(flame->nodes.count, sizeof(*boxes));
    struct painter painter = {flame, style, out, boxes, .min_percent = min_percent};
    size_t lines = count_lines(style->subtitle) + (min_percent > style->min_percent);
    size_t top = TITLE_HEIGHT + lines * LINE_HEIGHT + MARGIN, height;
    uint32_t at = 0;

    if (!boxes)
        return -ENOMEM;
    lay_out(&painter);
    height = top + (painter.max_depth + 1) * ROW_HEIGHT + FOOTER_HEIGHT;

    buffer_printf(out,
                  "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
                  "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%u\" height=\"%zu\" "
                  "viewBox=\"0 0 %u %zu\">\n<style>%s</style>\n"
                  "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
                  style->width_px, height, style->width_px, height, style_sheet);
    append_heading(&painter);
    buffer_printf(out, "<g id=\"frames\" transform=\"translate(0 %zu)\">\n", top);
    do {
        bool visible = 100 * boxes[at].width >= min_percent;

        if (visible)
            append_frame(&painter, at);
        at = flame_next(flame, at, visible);
    } while (at);
    buffer_printf(out,
                  "</g>\n<text id=\"details\" x=\"%d\" y=\"%zu\"/>\n"
                  "<script><![CDATA[\n%s]]></script>\n</svg>\n",
                  MARGIN, height - MARGIN, FLAME_SCRIPT);
    return out->failed ? -ENOMEM : 0;
}

int flame_write_svg(const struct flame *flame, const struct flame_style *style,
                    struct buffer *out) {
    for (double min_percent = style->min_percent;;) {
        int r = paint(flame, style, min_percent, out);

        if (r < 0 || !style->max_bytes || out->size <= style->max_bytes || min_percent > 100)
            return r;
        min_percent =
            ceil(1000 * min_percent * (double)out->size / (double)style->max_bytes) / 1000;
        buffer_truncate(out, 0);
    }
}
