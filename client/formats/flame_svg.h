#pragma once

/* A flame graph as one SVG document. It reads without its script, which adds zoom and search. */

#include "client/formats/flame.h"

struct flame_style {
    const char *title;
    const char *subtitle; /* lines, each ending in a newline */
    const char *noun;     /* what is counted: "samples" or "waits" */
    bool waits;           /* cold colours */
    bool by_time;         /* widths are time; otherwise periods */
    bool in_bytes;        /* the periods are */
    unsigned width_px;
    double min_percent; /* narrower frames are left out */
    size_t max_bytes;   /* unless 0, min_percent, which must then be positive, is raised to fit */

    /* A frame's amount on each side is multiplied by these before they are compared. */
    bool differential;
    double scales[FLAME_SIDES];
    bool side_missing;       /* there is no history for one side, so no change means anything */
    const char *scaled_unit; /* "ms/s" */
};

/* 0 or -ENOMEM. */
int flame_write_svg(const struct flame *flame, const struct flame_style *style, struct buffer *out);
