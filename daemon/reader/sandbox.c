#include "daemon/reader/sandbox.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "common/cleanup.h"
#include "common/io.h"
#include "daemon/formats/protocol.h"

#define NOBODY 65534

static const struct {
    int resource;
    rlim_t value;
} limits[] = {
    {RLIMIT_CORE, 0},       {RLIMIT_CPU, 600},   {RLIMIT_FSIZE, FLAT_SIZE_MAX},
    {RLIMIT_MEMLOCK, 0},    {RLIMIT_NOFILE, 16}, {RLIMIT_NPROC, 0},
#if !READER_IS_SANITIZED /* whose shadow memory counts as terabytes of data */
    {RLIMIT_DATA, 4 * GIB},
#endif
};

/* Not even fstat(): glibc makes it with newfstatat, which would also reveal any path's status. */
static const int allowed_calls[] = {
    SCMP_SYS(brk),           SCMP_SYS(close),        SCMP_SYS(exit),
    SCMP_SYS(exit_group),    SCMP_SYS(mremap),       SCMP_SYS(munmap),
    SCMP_SYS(pread64),       SCMP_SYS(recvmsg),      SCMP_SYS(restart_syscall),
    SCMP_SYS(rt_sigreturn),  SCMP_SYS(write),
#if READER_IS_SANITIZED
    SCMP_SYS(clock_gettime), SCMP_SYS(futex),        SCMP_SYS(getpid),
    SCMP_SYS(gettid),        SCMP_SYS(rt_sigaction), SCMP_SYS(rt_sigprocmask),
    SCMP_SYS(sched_yield),   SCMP_SYS(sigaltstack),
#endif
};

/* Allowed unless they ask for executable memory. */
static const int mapping_calls[] = {SCMP_SYS(mmap), SCMP_SYS(mprotect)};

/* When the service runs out of memory, this process is the one to lose. Best effort. */
static void volunteer_for_oom_killer(void) {
    AUTO_CLOSE int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

    if (fd >= 0)
        io_write_all(fd, "1000", 4);
}

/*
 * Root that lacks CAP_SETUID, or whose user namespace has no other user, keeps its uid. With no
 * capability and no system call that takes a path or a pid, the uid then grants nothing.
 */
static int leave_root(void) {
    if (getuid() != 0 && geteuid() != 0)
        return 0;
    if (setgroups(0, NULL) < 0 && errno != EPERM)
        return -errno;
    if (setresgid(NOBODY, NOBODY, NOBODY) < 0 && errno != EPERM && errno != EINVAL)
        return -errno;
    if (setresuid(NOBODY, NOBODY, NOBODY) < 0 && errno != EPERM && errno != EINVAL)
        return -errno;
    return 0;
}

static int clear_capabilities(void) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    if (prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0) < 0 ||
        syscall(SYS_capset, &header, none) < 0 || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        return -errno;
    return 0;
}

static int lower_limits(void) {
    for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
        struct rlimit limit;

        if (getrlimit(limits[i].resource, &limit) < 0)
            return -errno;
        limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_cur, limits[i].value);
        if (setrlimit(limits[i].resource, &limit) < 0)
            return -errno;
    }
    return 0;
}

/* Refusals are errors and not fatal, because libdw looks for companion files on its own. */
static int filter_calls(void) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));

    if (!filter)
        return -ENOMEM;

    int result = seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
    for (size_t i = 0; result == 0 && i < ARRAY_SIZE(allowed_calls); i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed_calls[i], 0);
    for (size_t i = 0; result == 0 && i < ARRAY_SIZE(mapping_calls); i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, mapping_calls[i], 1,
                                  SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));
    if (result == 0)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(madvise), !READER_IS_SANITIZED,
                                  SCMP_A2(SCMP_CMP_EQ, MADV_DONTNEED, 0));
    if (result == 0)
        result = seccomp_load(filter); /* which also sets no_new_privs */
    seccomp_release(filter);
    return result;
}

int sandbox_enter(struct error *error) {
    static const struct {
        const char *what;
        int (*run)(void);
    } steps[] = {
        {"leave root", leave_root},
        {"clear its capabilities", clear_capabilities},
        {"lower its resource limits", lower_limits},
        {"load its seccomp filter (is CONFIG_SECCOMP_FILTER set?)", filter_calls},
    };

    volunteer_for_oom_killer();
    for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
        int result = steps[i].run();

        if (result < 0)
            return error_set(error, result, "profd-reader cannot %s: %m", steps[i].what);
    }
    return 0;
}
