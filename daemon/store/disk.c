#include <fcntl.h>

#include "common/io.h"
#include "common/log.h"
#include "common/timespan.h"
#include "daemon/store/database.h"
#include "daemon/store/store.h"

void change_release(struct change *change) {
    block_unref(change->added);
    block_list_release(&change->adopted);
    block_list_release(&change->removed);
}

/* Keeps the status up to date, and logs only when it changes. `why` is NULL after a success. */
static void set_problem(struct history *history, const struct error *why) {
    bool had_problem = *history->problem.message;

    if (why && !had_problem)
        log_warning("History is not being saved, and stays in memory for now: %s", why->message);
    else if (!why && had_problem)
        log_info("History is being saved again.");

    LOCK_SCOPE(&history->mutex);
    snprintf(history->problem.message, sizeof(history->problem.message), "%s",
             why ? why->message : "");
}

/* With `database_mutex` held. */
static void replace_saved(struct history *history, struct block_list *blocks) {
    struct block_list old = history->saved;

    VECTOR_FOREACH (block, blocks)
        (*block)->serial = history->database_serial;
    block_list_release(&history->retired);

    LOCK_SCOPE(&history->mutex);
    history->saved = *blocks;
    *blocks = old;
}

static int open_and_list(struct history *history, bool writable, struct error *error) {
    CLEANUP(database_closep) struct database *database = NULL;
    CLEANUP(block_list_release) struct block_list blocks = {0};
    int r = database_open(history->directory, writable, &database, error)
                ?: database_list(database, &blocks, error);

    if (r == 0 && writable) {
        database_begin(database);
        database_erase_unlisted(database);
        r = database_commit(database, error);
    }
    if (r < 0)
        return r;
    history->database = TAKE_PTR(database);
    history->writable = writable;
    replace_saved(history, &blocks);
    return 0;
}

static int reopen(struct history *history, struct error *error) {
    LOCK_SCOPE(&history->database_mutex);
    CLEANUP(block_list_release) struct block_list none = {0};
    bool damaged = atomic_exchange(&history->found_damage, false);

    if (history->database && !database_is_in_place(history->database)) {
        log_warning("%s/" DATABASE_NAME " was deleted, emptied or replaced.", history->directory);
        /* Ids from the file that was at the path mean nothing any more. */
        history->database_serial++;
        replace_saved(history, &none);
        damaged = false;
    }
    database_close(TAKE_PTR(history->database));
    history->writable = history->must_reopen = false;
    io_make_directories(history->directory, 0700);

    int r = damaged
                ? error_set(error, -EUCLEAN, "%s/" DATABASE_NAME " is damaged", history->directory)
                : open_and_list(history, true, error);

    /* Salvaged blocks keep their ids, so a query that is running goes on in the new file. */
    if (r == -EUCLEAN)
        r = damage_recover(history, error) ?: open_and_list(history, true, error);
    if (r < 0 && r != -EPROTONOSUPPORT && open_and_list(history, false, NULL) == -EPROTONOSUPPORT)
        return open_and_list(history, false, error);
    return r;
}

static void measure(struct history *history) {
    uint64_t bytes = history->database ? database_disk_bytes(history->database) : 0;

    LOCK_SCOPE(&history->mutex);
    history->disk_bytes = bytes;
}

int disk_connect(struct history *history, struct error *error) {
    struct error why;

    if (history->database && !history->must_reopen && !history->found_damage &&
        database_is_in_place(history->database) &&
        (history->writable || faccessat(AT_FDCWD, history->directory, W_OK, AT_EACCESS) < 0))
        return 0;

    int r = reopen(history, &why);

    measure(history);
    damage_review_copies(history, UINT64_MAX);
    if (r == 0)
        return 0;
    /* At the start, the caller refuses a newer format with a message of its own. */
    if (!error || r != -EPROTONOSUPPORT)
        set_problem(history, &why);
    return error_set(error, r, "%s", why.message);
}

/* With `database_mutex` held. The file is still read until the next round, which salvages it. */
static void report_damage(struct history *history) {
    LOCK_SCOPE(&history->mutex);
    history->found_damage = true;
    history_wake(history);
}

/* With `database_mutex` held. */
static int handle_failure(struct history *history, int code, const struct error *why) {
    if (code == -EUCLEAN) {
        history->writable = false;
        report_damage(history);
    }
    /* After these the connection still works, and a full disk might not allow a new one. */
    history->must_reopen = code != -ENOSPC && code != -EDQUOT && code != -EBUSY && code != -ENOMEM;
    set_problem(history, why);
    return code;
}

static int commit(struct history *history) {
    struct error why;
    int r = database_commit(history->database, &why);

    return r < 0 ? handle_failure(history, r, &why) : 0;
}

static int write_change(struct history *history, const struct change *change, int64_t *id) {
    LOCK_SCOPE(&history->database_mutex);
    if (!history->writable)
        return -EROFS;
    database_begin(history->database);
    if (change->added)
        *id = database_insert(history->database, change->added,
                              change->parent ? change->parent->id : 0);
    VECTOR_FOREACH (block, &change->adopted)
        database_set_parent(history->database, (*block)->id, *id);
    VECTOR_FOREACH (block, &change->removed)
        database_unlist(history->database, (*block)->id);
    return commit(history);
}

/* With `mutex` held, and room in the lists. */
static void publish_change(struct history *history, const struct change *change, int64_t id) {
    struct block *added = change->added;

    if (added) {
        added->id = id;
        added->serial = history->database_serial;
        added->parent = change->parent;
        free(TAKE_PTR(added->payload));
        block_list_add(&history->saved, added);
        block_list_sort(&history->saved);
        if (added->saving) {
            history->unsaved_bytes -= added->size;
            block_list_remove(&history->unsaved, added);
        }
    }
    VECTOR_FOREACH (block, &change->adopted)
        (*block)->parent = added;
    VECTOR_FOREACH (block, &change->removed) {
        for (size_t i = 0; (*block)->summary && i < history->saved.count; i++)
            if (history->saved.items[i]->parent == *block)
                history->saved.items[i]->parent = (*block)->parent;
        block_list_add(&history->retired, *block);
        block_list_remove(&history->saved, *block);
    }
}

int disk_apply(struct history *history, const struct change *change) {
    int64_t id = 0;

    /* Nothing may fail between the commit and the change in memory. */
    pthread_mutex_lock(&history->mutex);
    int r = vector_reserve(&history->saved, 1);

    pthread_mutex_unlock(&history->mutex);
    if (r == 0)
        r = vector_reserve(&history->retired, change->removed.count);
    if (r == 0)
        r = write_change(history, change, &id);
    if (r < 0)
        return r;

    pthread_mutex_lock(&history->packing_mutex);
    pthread_mutex_lock(&history->mutex);
    publish_change(history, change, id);
    pthread_mutex_unlock(&history->mutex);
    pthread_mutex_unlock(&history->packing_mutex);
    return 0;
}

/* Takes the oldest unsaved block out of pack_squeeze()'s reach. */
static struct block *claim_unsaved(struct history *history) {
    LOCK_SCOPE(&history->packing_mutex);
    if (!history->unsaved.count)
        return NULL;
    history->unsaved.items[0]->saving = true;
    return history->unsaved.items[0];
}

int disk_save(struct history *history) {
    bool saved_any = false;

    for (struct block *block; (block = claim_unsaved(history)); saved_any = true) {
        int r = disk_apply(history, &(struct change){.added = block});

        if (r < 0) {
            LOCK_SCOPE(&history->packing_mutex);
            block->saving = false;
            return r;
        }
    }
    if (saved_any)
        set_problem(history, NULL);
    return 0;
}

static int erase_retired(struct history *history) {
    CLEANUP(block_list_release) struct block_list unused = {0};

    /* New visits never see a retired block, so its count of references can only fall. */
    VECTOR_FOREACH (block, &history->retired)
        if ((*block)->references == 1 && block_list_add(&unused, *block) < 0)
            return -ENOMEM;
    if (!unused.count)
        return 0;
    database_begin(history->database);
    VECTOR_FOREACH (block, &unused)
        database_erase(history->database, (*block)->id);

    int r = commit(history);

    for (size_t i = 0; i < unused.count && r == 0; i++)
        block_list_remove(&history->retired, unused.items[i]);
    return r;
}

static int tidy_database(struct history *history, bool shrink) {
    struct error why;

    LOCK_SCOPE(&history->database_mutex);
    int r = history->writable ? erase_retired(history) : -EROFS;

    if (r < 0 || !shrink)
        return r;
    /* Under a reader such as a backup the file cannot shrink, however much is evicted. */
    r = database_shrink(history->database, &why);
    return r < 0 && r != -EBUSY ? handle_failure(history, r, &why) : r;
}

int disk_tidy(struct history *history, bool shrink) {
    int r = tidy_database(history, shrink);

    measure(history);
    return r;
}

static bool copy_unsaved(struct history *history, const struct block *block, struct buffer *out) {
    LOCK_SCOPE(&history->mutex);
    if (block->payload)
        buffer_append(out, block->payload, block->size);
    return block->payload;
}

static int read_block(struct history *history, const struct block *block, struct buffer *out) {
    if (copy_unsaved(history, block, out))
        return out->failed ? -ENOMEM : 0;

    LOCK_SCOPE(&history->database_mutex);
    if (!history->database || block->serial != history->database_serial)
        return -ESTALE;
    int r = database_read(history->database, block->id, out);

    /* One bad page can hide many sound blocks. */
    if (r == -EUCLEAN && history->writable)
        report_damage(history);
    return r == 0 && out->size != block->size ? -EBADMSG : r;
}

int disk_load(struct history *history, struct block *block, enum summary_half half,
              struct codec_wishes wishes, struct block_decoder *decoder,
              const struct table **table) {
    struct buffer *bytes = block_decoder_input(decoder);
    const struct table *loaded = NULL;
    int r = block->damaged ? -EBADMSG : read_block(history, block, bytes);
    struct cursor content = cursor_over(bytes->bytes, bytes->size);

    if (block->summary)
        content = summary_find_table(block, content, half);
    if (r == 0)
        r = block_decoder_run(decoder, content.at, content.left, wishes, &loaded);
    if (r == 0 && (loaded->start_ns < block->start_ns || loaded->start_ns >= block->end_ns))
        r = -EBADMSG;
    if (r == 0)
        *table = loaded;
    if (r != -EBADMSG && r != -ENOENT && r != -EUCLEAN && r != -EIO)
        return r;
    if (!atomic_exchange(&block->damaged, true))
        log_warning("The block of history for %s is damaged, and is skipped.",
                    timespan_format_range(block->start_ns, block->end_ns).text);
    return -EBADMSG;
}
