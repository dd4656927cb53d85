#include "daemon/store/database.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sqlite3.h>
#include <sys/stat.h>

#include "common/map.h"

#define APPLICATION_ID 0x70726664 /* "prfd" */
#define BUSY_TIMEOUT_MS 200

/* Entry n turns format n into format n + 1, in one transaction. Entries are only ever appended. */
static const char *const migrations[] = {
    "CREATE TABLE payloads (id INTEGER PRIMARY KEY AUTOINCREMENT, bytes BLOB NOT NULL);"
    "CREATE TABLE blocks (id INTEGER PRIMARY KEY, level INTEGER NOT NULL,"
    " summary INTEGER NOT NULL, start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL,"
    " size INTEGER NOT NULL, parent INTEGER NOT NULL);",
    /* Blocks only gain what they may hold. Summaries change, and are made again. */
    "DELETE FROM blocks WHERE summary; UPDATE blocks SET parent = 0;",
};

#define FORMAT ((int64_t)ARRAY_SIZE(migrations))

/* With NORMAL, a commit survives the process at once, and the machine after the next writeback. */
static const char writer_settings[] = "PRAGMA page_size = 4096;"
                                      "PRAGMA auto_vacuum = INCREMENTAL;"
                                      "PRAGMA journal_mode = WAL;"
                                      "PRAGMA synchronous = NORMAL;"
                                      "PRAGMA secure_delete = FAST;"
                                      "PRAGMA temp_store = MEMORY;"
                                      "PRAGMA wal_autocheckpoint = 512;"
                                      "PRAGMA journal_size_limit = 0;";

struct database {
    sqlite3 *handle;
    char *path;
    ino_t inode;
    int failure; /* of the open transaction */
    struct error failure_words;
};

DEFINE_CLEANUP(sqlite3_stmt *, sqlite3_finalize)
#define AUTO_FINALIZE CLEANUP(sqlite3_finalizep)

static int explain(const struct database *database, int status, struct error *error) {
    int system_code = sqlite3_system_errno(database->handle), code = -EIO;

    switch (status & 0xff) {
    case SQLITE_OK:
    case SQLITE_ROW:
    case SQLITE_DONE:
        return 0;
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
    case SQLITE_CONSTRAINT:
    case SQLITE_ERROR: /* our statements are fixed, so the tables are not what they should be */
        return error_set(error, -EUCLEAN, "%s is damaged: %s", database->path,
                         sqlite3_errmsg(database->handle));
    case SQLITE_BUSY:
        return error_set(error, -EBUSY, "%s is locked by another program", database->path);
    case SQLITE_NOMEM:
        code = -ENOMEM;
        break;
    case SQLITE_FULL:
        code = -ENOSPC;
        break;
    case SQLITE_READONLY:
        code = -EROFS;
        break;
    default:
        code = system_code > 0 ? -system_code : code;
    }
    return error_set(error, code, "%s: %m", database->path);
}

static int execute(struct database *database, const char *sql, struct error *error) {
    return explain(database, sqlite3_exec(database->handle, sql, NULL, NULL, NULL), error);
}

static int ask_number(struct database *database, const char *sql, int64_t *number,
                      struct error *error) {
    AUTO_FINALIZE sqlite3_stmt *statement = NULL;
    int status = sqlite3_prepare_v2(database->handle, sql, -1, &statement, NULL);

    if (status == SQLITE_OK)
        status = sqlite3_step(statement);
    *number = status == SQLITE_ROW ? sqlite3_column_int64(statement, 0) : 0;
    return explain(database, status, error);
}

static int connect_to(struct database *database, int flags, const char *options,
                      struct error *error) {
    CLEANUP(buffer_release) struct buffer uri = {0};

    buffer_append_text(&uri, "file:");
    for (const char *at = database->path; *at; at++)
        buffer_printf(&uri, "%%%02x", (unsigned char)*at);
    buffer_append_text(&uri, options);
    if (uri.failed)
        return error_set(error, -ENOMEM, "%m");

    sqlite3_close(TAKE_PTR(database->handle));
    flags |= SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX;
    int r = explain(database, sqlite3_open_v2(uri.bytes, &database->handle, flags, NULL), error);

    if (r < 0)
        return r;
    sqlite3_busy_timeout(database->handle, BUSY_TIMEOUT_MS);
    /* Closing must not write to a file that turns out to be newer or damaged. */
    sqlite3_db_config(database->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    return 0;
}

static int read_format(struct database *database, int64_t *format, struct error *error) {
    int64_t application = 0;
    int r = ask_number(database, "PRAGMA user_version", format, error);

    if (r == 0 && *format > FORMAT)
        return error_set(error, -EPROTONOSUPPORT,
                         "%s has format %" PRId64 ", which is newer than the format %" PRId64
                         " that this profd reads. It was left untouched: upgrade profd, or choose "
                         "another --state-dir",
                         database->path, *format, FORMAT);
    if (r == 0)
        r = ask_number(database, "PRAGMA application_id", &application, error);
    if (r == 0 && (*format < 0 || application != (*format ? APPLICATION_ID : 0)))
        return error_set(error, -EUCLEAN, "%s is not profd's history", database->path);
    return r;
}

static int migrate(struct database *database, int64_t format, struct error *error) {
    int r = 0;

    for (; format < FORMAT && r == 0; format++) {
        CLEANUP(buffer_release) struct buffer sql = {0};

        buffer_printf(
            &sql, "BEGIN; %s PRAGMA application_id = %d; PRAGMA user_version = %" PRId64 "; COMMIT",
            migrations[format], APPLICATION_ID, format + 1);
        r = sql.failed ? error_set(error, -ENOMEM, "%m") : execute(database, sql.bytes, error);
    }
    return r;
}

/* An immutable connection creates no files and needs no space, but does not see the log. */
static int open_immutable(struct database *database, int64_t *format, struct error *error) {
    int r = connect_to(database, SQLITE_OPEN_READONLY, "?immutable=1", error);

    return r < 0 ? r : read_format(database, format, error);
}

static int open_for_reading(struct database *database, struct error *error) {
    int64_t format = 0;
    int r = connect_to(database, SQLITE_OPEN_READONLY, "", error);

    if (r == 0)
        r = read_format(database, &format, error);
    if (r < 0 && r != -EPROTONOSUPPORT)
        r = open_immutable(database, &format, error);
    /* Every format so far has the same tables, so an older one is read without converting it. */
    if (r == 0 && !format)
        return error_set(error, -EROFS, "%s must be written to before it is read", database->path);
    return r;
}

static int open_for_writing(struct database *database, struct error *error) {
    int64_t format = 0;
    struct stat status;
    bool is_new = stat(database->path, &status) < 0;

    /* SQLite would take it for a new database, and delete its log. */
    if (!is_new && !status.st_size)
        return error_set(error, -EUCLEAN, "%s has been emptied", database->path);
    int r = open_immutable(database, &format, error);

    if (r == -EPROTONOSUPPORT)
        return r;
    sqlite3_close(TAKE_PTR(database->handle));

    /* SQLite would make the file world-readable, and would open a read-only one without a word. */
    int fd = open(database->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    if (fd < 0)
        return error_set(error, -errno, "%s: %m", database->path);
    close(fd);

    r = connect_to(database, SQLITE_OPEN_READWRITE, "", error);
    if (r == 0)
        r = read_format(database, &format, error);
    if (r == 0)
        r = execute(database, writer_settings, error);
    /* A full disk leaves a new file empty, and the next try would take that for damage. */
    if (r < 0 && is_new && stat(database->path, &status) == 0 && !status.st_size)
        unlink(database->path);
    return r < 0 ? r : migrate(database, format, error);
}

int database_open(const char *directory, bool writable, struct database **out,
                  struct error *error) {
    CLEANUP(database_closep) struct database *database = calloc(1, sizeof(*database));
    struct stat status;
    char *path;

    if (!database || asprintf(&path, "%s/" DATABASE_NAME, directory) < 0)
        return error_set(error, -ENOMEM, "%m");
    database->path = path;

    int r = writable ? open_for_writing(database, error) : open_for_reading(database, error);

    /* Blocks are read once and whole, so a larger cache would only copy the kernel's. */
    if (r == 0)
        r = execute(database, "PRAGMA cache_size = -256", error);
    if (r < 0)
        return r;
    database->inode = stat(path, &status) == 0 ? status.st_ino : 0;
    *out = TAKE_PTR(database);
    return 0;
}

void database_close(struct database *database) {
    if (!database)
        return;
    if (database->handle && !database_is_in_place(database))
        sqlite3_db_config(database->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sqlite3_close(database->handle);
    free(database->path);
    free(database);
}

bool database_is_in_place(const struct database *database) {
    struct stat status;

    return stat(database->path, &status) == 0 && status.st_ino == database->inode && status.st_size;
}

uint64_t database_disk_bytes(const struct database *database) {
    static const char *const suffixes[] = {"", "-wal", "-shm"};
    uint64_t bytes = 0;

    for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
        char path[PATH_MAX];
        struct stat status;

        snprintf(path, sizeof(path), "%s%s", database->path, suffixes[i]);
        if (stat(path, &status) == 0)
            bytes += status.st_size;
    }
    return bytes;
}

int database_shrink(struct database *database, struct error *error) {
    int r = execute(database, "PRAGMA incremental_vacuum", error);

    if (r == 0)
        r = explain(database,
                    sqlite3_wal_checkpoint_v2(database->handle, NULL, SQLITE_CHECKPOINT_TRUNCATE,
                                              NULL, NULL),
                    error);

    /* The file is sound and has no log left, so closing may remove the empty one. */
    sqlite3_db_config(database->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, r < 0, NULL);
    return r;
}

static int list_block(sqlite3_stmt *row, struct map *summaries, struct block_list *blocks) {
    int64_t level = sqlite3_column_int64(row, 1), start_ns = sqlite3_column_int64(row, 3);
    int64_t end_ns = sqlite3_column_int64(row, 4);
    bool sound = level >= 0 && level < LEVEL_COUNT && start_ns >= 0 && end_ns > start_ns;
    CLEANUP(block_unrefp)
    struct block *block = sound ? block_new(level, start_ns, end_ns) : NULL;

    if (!block)
        return sound ? SQLITE_NOMEM : SQLITE_CORRUPT;
    block->id = sqlite3_column_int64(row, 0);
    block->summary = sqlite3_column_int64(row, 2);
    block->has_stacks = sqlite3_column_int64(row, 2) == 2;
    block->size = sqlite3_column_int64(row, 5);
    block->parent = map_get(summaries, sqlite3_column_int64(row, 6));
    if ((block->summary && map_put(summaries, block->id, block) < 0) ||
        block_list_add(blocks, block) < 0)
        return SQLITE_NOMEM;
    return SQLITE_OK;
}

int database_list(struct database *database, struct block_list *blocks, struct error *error) {
    AUTO_FINALIZE sqlite3_stmt *statement = NULL;
    CLEANUP(map_release) struct map summaries = {0};
    /*
     * In this order a parent comes before its children, so no damage can make a cycle. A store on a
     * read-only disk may still have summaries of format 1.
     */
    int status =
        sqlite3_prepare_v2(database->handle,
                           "SELECT id, level, summary, start_ns, end_ns, size, parent FROM"
                           " blocks, pragma_user_version WHERE NOT summary OR user_version > 1"
                           " ORDER BY start_ns, level DESC, NOT summary, summary, id",
                           -1, &statement, NULL);

    while (status == SQLITE_OK && (status = sqlite3_step(statement)) == SQLITE_ROW)
        status = list_block(statement, &summaries, blocks);
    return explain(database, status, error);
}

int database_read(struct database *database, int64_t id, struct buffer *out) {
    sqlite3_blob *blob = NULL;
    int status = sqlite3_blob_open(database->handle, "main", "payloads", "bytes", id, 0, &blob);

    if (status == SQLITE_ERROR)
        return -ENOENT;
    if (status == SQLITE_OK) {
        int size = sqlite3_blob_bytes(blob);
        void *bytes = buffer_extend(out, size);

        status = bytes ? sqlite3_blob_read(blob, bytes, size, 0) : SQLITE_NOMEM;
    }
    int r = explain(database, status, NULL);

    sqlite3_blob_close(blob);
    return r;
}

/* Runs one statement of a transaction. Its parameters are `numbers`, then `block`'s bytes. */
static void change(struct database *database, const char *sql, const int64_t *numbers,
                   size_t number_count, const struct block *block) {
    AUTO_FINALIZE sqlite3_stmt *statement = NULL;

    if (database->failure)
        return;
    int status = sqlite3_prepare_v2(database->handle, sql, -1, &statement, NULL);

    for (size_t i = 0; i < number_count && status == SQLITE_OK; i++)
        status = sqlite3_bind_int64(statement, i + 1, numbers[i]);
    if (block && status == SQLITE_OK)
        status = sqlite3_bind_blob64(statement, number_count + 1, block->payload, block->size,
                                     SQLITE_STATIC);
    if (status == SQLITE_OK)
        status = sqlite3_step(statement);
    database->failure = explain(database, status, &database->failure_words);
}

#define CHANGE(database, sql, ...)                                                                 \
    change((database), (sql), (int64_t[]){__VA_ARGS__}, ARRAY_SIZE(((int64_t[]){__VA_ARGS__})),    \
           NULL)

void database_begin(struct database *database) {
    database->failure = execute(database, "BEGIN IMMEDIATE", &database->failure_words);
}

int database_commit(struct database *database, struct error *error) {
    change(database, "COMMIT", NULL, 0, NULL);
    if (!database->failure)
        return 0;
    execute(database, "ROLLBACK", NULL);
    sqlite3_db_config(database->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    return error_set(error, database->failure, "%s", database->failure_words.message);
}

int64_t database_insert(struct database *database, const struct block *block, int64_t parent) {
    change(database, "INSERT INTO payloads VALUES (nullif(?, 0), ?)", &block->id, 1, block);
    int64_t id = sqlite3_last_insert_rowid(database->handle);

    CHANGE(database, "INSERT INTO blocks VALUES (?, ?, ?, ?, ?, ?, ?)", id, block->level,
           block->summary + block->has_stacks, block->start_ns, block->end_ns, block->size, parent);
    return id;
}

void database_set_parent(struct database *database, int64_t id, int64_t parent) {
    CHANGE(database, "UPDATE blocks SET parent = ?2 WHERE id = ?1", id, parent);
}

void database_unlist(struct database *database, int64_t id) {
    CHANGE(database,
           "UPDATE blocks SET parent = (SELECT parent FROM blocks WHERE id = ?1)"
           " WHERE (SELECT summary FROM blocks WHERE id = ?1) AND parent = ?1",
           id);
    CHANGE(database, "DELETE FROM blocks WHERE id = ?", id);
}

void database_erase(struct database *database, int64_t id) {
    CHANGE(database, "DELETE FROM payloads WHERE id = ?", id);
}

void database_erase_unlisted(struct database *database) {
    change(database, "DELETE FROM payloads WHERE id NOT IN (SELECT id FROM blocks)", NULL, 0, NULL);
}
