#include "daemon/reader/service.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <zlib.h>

#include "common/io.h"
#include "daemon/formats/protocol.h"
#include "daemon/formats/reader.h"
#include "daemon/reader/disassemble.h"
#include "daemon/reader/jitdump.h"
#include "daemon/reader/naming.h"
#include "daemon/reader/runtime.h"
#include "daemon/reader/source.h"
#include "daemon/reader/unwind_table.h"
#include "daemon/runtime/locks.h"
#include "daemon/runtime/runtime.h"

struct service {
    struct image *images[READER_ROLE_COUNT];
    struct source *source; /* opened by the first request for lines */
};

struct request {
    struct protocol_request header;
    int output_fd;
    int input_fd;
    int memory_fd;
};

static bool same_build_id(const struct facts_build_id *a, const struct facts_build_id *b) {
    return a->size && a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

static struct image *dwarf_holder(const struct service *service) {
    struct image *debug = service->images[READER_DEBUG];

    return debug && debug->facts.flags & FACTS_DWARF ? debug : service->images[READER_MAIN];
}

static bool belongs(const struct service *service, enum reader_role role,
                    const struct image *image) {
    if (role == READER_MAIN)
        return true;
    if (role == READER_ALT)
        return same_build_id(&dwarf_holder(service)->facts.altlink_build_id,
                             &image->facts.build_id);

    const struct facts *owner = &service->images[READER_MAIN]->facts;
    if (owner->build_id.size && image->facts.build_id.size)
        return same_build_id(&owner->build_id, &image->facts.build_id);
    return owner->debuglink[0] && crc32_z(0, image->bytes, image->size) == owner->debuglink_crc;
}

static int open_source(struct service *service, struct error *error) {
    if (service->source)
        return 0;
    return source_open(service->images[READER_MAIN], dwarf_holder(service),
                       service->images[READER_ALT], &service->source, error);
}

static int attach(struct service *service, const struct request *request, struct buffer *out,
                  struct error *error) {
    CLEANUP(image_freep) struct image *image = NULL;
    uint32_t role = request->header.option;

    if (role >= READER_ROLE_COUNT || service->images[role])
        return error_set(error, -EEXIST, "such a file is attached already");

    int result = image_map(request->input_fd, request->header.size, &image, error);
    if (result < 0)
        return result;
    if (role == READER_SPLIT) {
        if (open_source(service, NULL) < 0 || source_add_split(service->source, image) < 0)
            return error_set(error, -ESTALE, "the split DWARF is from another build");
        return facts_write(&TAKE_PTR(image)->facts, out);
    }
    if (!belongs(service, role, image))
        return error_set(error, -ESTALE, "the debug file is from another build");

    source_free(TAKE_PTR(service->source));
    service->images[role] = TAKE_PTR(image);
    return facts_write(&service->images[role]->facts, out);
}

static int map_input(const struct request *request, struct blob *input) {
    if (!request->header.size)
        return 0;

    void *bytes = mmap(NULL, request->header.size, PROT_READ, MAP_PRIVATE, request->input_fd, 0);
    if (bytes == MAP_FAILED)
        return -errno;
    *input = (struct blob){bytes, request->header.size};
    return 0;
}

static int find_lines(struct service *service, const struct request *request, struct buffer *out,
                      struct error *error) {
    CLEANUP(blob_release) struct blob input = {0};
    int result = map_input(request, &input) ?: open_source(service, error);

    if (result < 0)
        return result;
    return source_write_lines(service->source, input.bytes, input.size / sizeof(uint64_t), out,
                              error);
}

static int decode_input(const struct request *request, struct buffer *out, struct error *error) {
    CLEANUP(blob_release) struct blob input = {0};
    int result = map_input(request, &input);
    struct code_range range = {input.bytes, input.size, request->header.position, true,
                               ARCHITECTURE_NATIVE};

    return result < 0 ? result : disassemble(&range, request->header.option, out, error);
}

static int scan_jitdump(const struct request *request, struct buffer *out, struct error *error) {
    CLEANUP(blob_release) struct blob input = {0};

    return map_input(request, &input)
               ?: jitdump_write(cursor_over(input.bytes, input.size), request->header.position, out,
                                error);
}

static int decode_file(const struct image *image, const struct protocol_request *request,
                       struct buffer *out, struct error *error) {
    struct code_range range = {.size = request->size,
                               .fixed = image->header.e_type == ET_EXEC,
                               .architecture = image->architecture};

    if (image->facts.flags & FACTS_FOREIGN)
        return error_set(error, -ENODATA, "profd cannot decode this file's instruction set");
    if (!(image->facts.flags & FACTS_CODE) ||
        !facts_offset_to_address(&image->facts, request->position, &range.address))
        return error_set(error, -ENODATA, "the file does not hold that code");

    struct cursor code = image_at_address(image, range.address);
    range.bytes = cursor_bytes(&code, range.size);
    if (!range.bytes)
        return error_set(error, -ENODATA, "the file ends before that code does");
    return disassemble(&range, request->option, out, error);
}

static int find_runtime(const struct request *request, struct buffer *out, struct error *error) {
    const struct protocol_request *header = &request->header;
    CLEANUP(image_freep) struct image *image = NULL;

    return image_map(request->input_fd, header->size, &image, error)
               ?: runtime_inspect_image(image, header->position, header->offset, request->memory_fd,
                                        out, error);
}

static int find_places(const struct request *request, struct buffer *out) {
    CLEANUP(blob_release) struct blob input = {0};

    return map_input(request, &input)
               ?: (request->header.verb == PROTOCOL_COPY ? runtime_copy_code : runtime_describe)(
                      input.bytes, input.size, request->memory_fd, out);
}

static int find_holders(const struct request *request, struct buffer *out) {
    CLEANUP(blob_release) struct blob input = {0};

    return map_input(request, &input)
               ?: runtime_find_holders(input.bytes, input.size, request->memory_fd, out);
}

static int dispatch(struct service *service, const struct request *request, struct buffer *out,
                    struct error *error) {
    const struct protocol_request *header = &request->header;
    struct image *image = service->images[READER_MAIN];
    bool is_first = header->verb == PROTOCOL_ATTACH && header->option == READER_MAIN;

    if (header->version != PROTOCOL_VERSION)
        return error_set(error, -EPROTO, "profd-reader has been upgraded: restart profd");
    if (header->verb == PROTOCOL_DECODE)
        return decode_input(request, out, error);
    if (header->verb == PROTOCOL_RUNTIME)
        return find_runtime(request, out, error);
    if (header->verb == PROTOCOL_PLACES || header->verb == PROTOCOL_COPY)
        return find_places(request, out);
    if (header->verb == PROTOCOL_HOLDERS)
        return find_holders(request, out);
    if (header->verb == PROTOCOL_JITDUMP)
        return scan_jitdump(request, out, error);
    if (!image && !is_first)
        return error_set(error, -EBADF, "no file is attached");

    switch (header->verb) {
    case PROTOCOL_ATTACH:
        return attach(service, request, out, error);
    case PROTOCOL_ROWS:
        return unwind_table_write(image, out);
    case PROTOCOL_SYMBOLS:
        return naming_write(image, service->images[READER_DEBUG], out, error);
    case PROTOCOL_LINES:
        return find_lines(service, request, out, error);
    case PROTOCOL_CODE:
        return decode_file(image, header, out, error);
    default:
        return error_set(error, -EPROTO, "unknown request %u", header->verb);
    }
}

/* 1 for a request, 0 when it is time to leave. */
static int receive(int socket_fd, struct request *request) {
    int fds[] = {-1, -1, -1};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fds))];
    struct iovec part = {&request->header, sizeof(request->header)};
    struct msghdr message = {
        .msg_iov = &part,
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof(control),
    };
    ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket_fd, &message, 0));

    if (size <= 0)
        return size == 0 || errno == EAGAIN ? 0 : -errno;

    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (size != sizeof(request->header) || !header || header->cmsg_type != SCM_RIGHTS)
        return -EPROTO;
    memcpy(fds, CMSG_DATA(header), MIN(sizeof(fds), header->cmsg_len - CMSG_LEN(0)));
    request->output_fd = fds[0];
    request->input_fd = fds[1];
    request->memory_fd = fds[2];
    return 1;
}

int service_reply(int socket_fd, int code, const struct error *error) {
    struct protocol_reply reply = {.code = code};

    if (code < 0)
        memcpy(reply.message, error->message, strnlen(error->message, sizeof(reply.message) - 1));
    return io_write_all(socket_fd, &reply, sizeof(reply));
}

static int answer(struct service *service, int socket_fd, struct request *request) {
    CLEANUP(buffer_release) struct buffer table = {0};
    struct error error = {{0}};
    int result = dispatch(service, request, &table, &error);

    if (result == 0)
        result = io_write_all(request->output_fd, table.bytes, table.size);
    if (result < 0 && !error.message[0])
        error_format(&error, result, "cannot make a table: %m");
    closep(&request->output_fd);
    closep(&request->input_fd);
    closep(&request->memory_fd);
    return service_reply(socket_fd, result, &error);
}

int service_run(int socket_fd) {
    struct service service = {0};
    struct request request = {.output_fd = -1, .input_fd = -1, .memory_fd = -1};
    int result;

    while ((result = receive(socket_fd, &request)) > 0) {
        result = answer(&service, socket_fd, &request);
        if (result < 0)
            break;
    }
    source_free(service.source);
    for (int role = 0; role < READER_ROLE_COUNT; role++)
        image_free(service.images[role]);
    return result;
}
