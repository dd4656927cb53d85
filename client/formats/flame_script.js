// Zoom and search. Names are only ever read and written as textContent, so they stay text.
"use strict";
(() => {
    const MARGIN = 10, GAP = 0.6, TEXT_PADDING = 3, CHARACTER_WIDTH = 7.25, BASELINE = 13;
    const CONTROLS_WIDTH = 460;
    const HINT = "Click a frame to zoom. Press / to search, and Esc to reset.";
    const svg = document.documentElement;
    const details = document.getElementById("details");

    // The frames are in depth-first order, so a frame's subtree is the run up to its `end`.
    const frames = [], path = [], frameOf = new Map();
    for (const group of document.getElementById("frames").children) {
        const [title, rect, text] = group.children;
        const [left, width, depth] = group.dataset.box.split(" ").map(Number);
        const [summary, place] = title.textContent.split("\n");
        const frame = {
            group, rect, text, left, width, position: frames.length,
            name: summary.slice(0, summary.lastIndexOf(" (")),
            details: place ? summary + " " + place : summary,
        };
        path[depth] = frame;
        path.length = depth + 1;
        for (const caller of path)
            caller.end = frames.length + 1;
        frames.push(frame);
        frameOf.set(group, frame);
    }
    let zoomed = frames[0];

    function html(tag, properties, parent) {
        const element = document.createElementNS("http://www.w3.org/1999/xhtml", tag);
        parent.append(Object.assign(element, properties));
        return element;
    }

    const controls = document.createElementNS(svg.namespaceURI, "foreignObject");
    for (const [name, value] of Object.entries({width: CONTROLS_WIDTH, height: 26}))
        controls.setAttribute(name, value);
    svg.append(controls);
    const bar = html("div", {}, controls);
    bar.style.cssText =
        "display:flex;gap:8px;justify-content:end;align-items:center;font:12px sans-serif";
    const matched = html("span", {id: "matched"}, bar);
    const search = html("input", {id: "search", placeholder: "Search (regular expression)"}, bar);
    const reset = html("button", {id: "reset", textContent: "Reset"}, bar);
    search.style.width = "190px";

    function fit(name, pixels) {
        const room = Math.floor((pixels - 2 * TEXT_PADDING) / CHARACTER_WIDTH);
        if (name.length <= room)
            return name;
        return room > 3 ? [...name].slice(0, room - 2).join("") + ".." : "";
    }

    // A narrow box comes without an element for its name.
    function label(frame, x, name) {
        if (!frame.text) {
            if (!name)
                return;
            frame.text = document.createElementNS(svg.namespaceURI, "text");
            frame.text.setAttribute("y", frame.rect.y.baseVal.value + BASELINE);
            frame.group.append(frame.text);
        }
        frame.text.setAttribute("x", x + TEXT_PADDING);
        frame.text.textContent = name;
    }

    function draw() {
        const whole = svg.getBoundingClientRect().width - 2 * MARGIN;
        const scale = whole / zoomed.width;
        controls.setAttribute("x", whole + MARGIN - CONTROLS_WIDTH);
        for (const frame of frames) {
            const inside = frame.position >= zoomed.position && frame.position < zoomed.end;
            const above = frame.position < zoomed.position && frame.end >= zoomed.end;
            frame.group.classList.toggle("hidden", !inside && !above);
            frame.group.classList.toggle("above", above);
            if (!inside && !above)
                continue;
            const x = MARGIN + (above ? 0 : (frame.left - zoomed.left) * scale);
            const width = above ? whole : frame.width * scale;
            frame.rect.setAttribute("x", x);
            frame.rect.setAttribute("width", width - Math.min(GAP, width / 4));
            label(frame, x, fit(frame.name, width));
        }
    }

    // Deep stacks are taller than the window, and the controls and the details stay in view.
    function followScrolling() {
        const height = svg.height.baseVal.value;
        controls.setAttribute("y", scrollY + 6);
        details.setAttribute("y", Math.min(height, scrollY + innerHeight) - MARGIN);
    }

    // What is not a regular expression, such as "operator(", is looked for as it is.
    function matcher(pattern) {
        try {
            const expression = new RegExp(pattern, /[A-Z]/.test(pattern) ? "" : "i");
            return name => expression.test(name);
        } catch {
            return name => name.includes(pattern);
        }
    }

    function highlight() {
        const matches = matcher(search.value);
        let share = 0, countedUpTo = 0;
        for (const frame of frames) {
            const match = search.value !== "" && frame.position > 0 && matches(frame.name);
            frame.group.classList.toggle("match", match);
            if (match && frame.position >= countedUpTo) {
                share += frame.width;
                countedUpTo = frame.end;
            }
        }
        matched.textContent = search.value ? `Matched: ${(100 * share).toFixed(1)}%` : "";
    }

    function resetAll() {
        zoomed = frames[0];
        search.value = "";
        search.blur();
        highlight();
        draw();
    }

    const frameAt = event => frameOf.get(event.target.closest("g"));
    svg.addEventListener("click", event => {
        const frame = frameAt(event);
        if (frame && frame.width > 0) {
            zoomed = frame;
            draw();
        }
    });
    svg.addEventListener("mouseover", event => {
        details.textContent = frameAt(event)?.details ?? HINT;
    });
    addEventListener("keydown", event => {
        const find = event.key === "f" && (event.ctrlKey || event.metaKey);
        if (event.key === "Escape") {
            resetAll();
        } else if (find || (event.key === "/" && event.target !== search)) {
            event.preventDefault();
            search.focus();
        }
    });
    addEventListener("resize", draw);
    addEventListener("resize", followScrolling);
    addEventListener("scroll", followScrolling);
    addEventListener("load", () => scrollTo(0, svg.height.baseVal.value));
    search.addEventListener("input", highlight);
    reset.addEventListener("click", resetAll);

    svg.removeAttribute("viewBox");
    svg.setAttribute("width", "100%");
    details.textContent = HINT;
    followScrolling();
    draw();
})();
