/* Runs two libraries in turn at one address: swap_host FIRST SECOND. */

#include <dlfcn.h>
#include <stdio.h>

__attribute__((noinline)) int run_library(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    void (*work)(void) = library ? (void (*)(void))dlsym(library, "work") : NULL;

    if (!work)
        return 1;
    printf("%p\n", (void *)work);
    work();
    return dlclose(library);
}

int main(int argc, char **argv) {
    int status = 0;

    for (int i = 1; i < argc; i++)
        status |= run_library(argv[i]);
    return status;
}
