#include "target/cuda/libraries.h"

#include "base/arena.h"
#include "os/libraries.h"

#include <dlfcn.h>
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_CUDA = 12 };

CudaFunctions cuda;

typedef struct Library {
    const char *title;
    const char *variable;
    const char *stem;   // of the file's name, before its version
    const char *remedy; // for its absence
    pthread_once_t once;
    void *handle;
    LibraryPath path;
    char failure[sizeof(LibraryPath) + 256];
} Library;

static Library driver = {"the CUDA driver", "TENON_CUDA_DRIVER", "libcuda.so.",
                         "Install NVIDIA's driver", .once = PTHREAD_ONCE_INIT};
static Library nvrtc = {"NVRTC", "TENON_NVRTC", "libnvrtc.so.",
                        "Install the CUDA toolkit, or a build of PyTorch for CUDA",
                        .once = PTHREAD_ONCE_INIT};
static Library blas = {"cuBLASLt", "TENON_CUBLASLT", "libcublasLt.so.",
                       "Install the CUDA toolkit, or a build of PyTorch for CUDA",
                       .once = PTHREAD_ONCE_INIT};

// One that the process has already, such as PyTorch's, comes before a newer one.
static void find_library(Library *l, int newest, int oldest) {
    const char *named = getenv(l->variable);
    if (named && *named) {
        snprintf(l->path, sizeof l->path, "%s", named);
        l->handle = dlopen(named, RTLD_LAZY | RTLD_LOCAL);
        if (!l->handle)
            snprintf(l->failure, sizeof l->failure, "%s cannot be opened (%s)", l->variable,
                     dlerror());
        return;
    }
    for (int is_loaded = 1; is_loaded >= 0; is_loaded--) {
        for (int version = newest; version >= oldest && !l->handle; version--) {
            char name[64];
            snprintf(name, sizeof name, "%s%d", l->stem, version);
            snprintf(l->path, sizeof l->path, "%s", name);
            l->handle =
                is_loaded ? dlopen(name, RTLD_LAZY | RTLD_NOLOAD) : library_find(name, l->path);
        }
    }
    if (!l->handle)
        snprintf(l->failure, sizeof l->failure, "%s was not found. %s", l->title, l->remedy);
}

static void find_function(Library *l, const char *name, void *pointer) {
    if (!*l->failure && !library_function(l->handle, name, pointer))
        snprintf(l->failure, sizeof l->failure, "%s lacks %s; Tenon needs CUDA %d or later",
                 l->path, name, OLDEST_CUDA);
}

#define FIND_FUNCTION(symbol, ...) find_function(l, #symbol, (void *)&cuda.symbol);

static _Atomic int driver_version; // its major one, once it has started

static void open_driver(void) {
    Library *l = &driver;
    find_library(l, 1, 1);
    FOR_DRIVER_FUNCTIONS(FIND_FUNCTION)
}

// NVRTC opens its second part by name alone, which does not find the one beside it in a wheel.
static void open_builtins_beside(const char *path) {
    const char *slash = strrchr(path, '/');
    char pattern[sizeof(LibraryPath) + 32];
    glob_t found = {0};
    snprintf(pattern, sizeof pattern, "%.*s/libnvrtc-builtins.so.*",
             slash ? (int)(slash - path) : 0, path);
    if (slash && glob(pattern, 0, NULL, &found) == 0)
        dlopen(found.gl_pathv[0], RTLD_LAZY | RTLD_LOCAL);
    globfree(&found);
}

// A driver cannot run what a later CUDA than its own compiles.
static void open_nvrtc(void) {
    Library *l = &nvrtc;
    find_library(l, driver_version, OLDEST_CUDA);
    FOR_NVRTC_FUNCTIONS(FIND_FUNCTION)
    if (l->handle)
        open_builtins_beside(l->path);
}

static void open_blas(void) {
    Library *l = &blas;
    find_library(l, driver_version, OLDEST_CUDA);
    FOR_BLAS_FUNCTIONS(FIND_FUNCTION)
}

static Status open_once(Library *l, void (*open)(void)) {
    pthread_once(&l->once, open);
    return *l->failure ? set_error(TENON_ERROR_UNSUPPORTED, "%s", l->failure) : TENON_OK;
}

Status driver_open(void) {
    Status status = open_once(&driver, open_driver);
    if (status != TENON_OK || driver_version)
        return status;
    int version = 0;
    status = driver_status(cuda.cuInit(0), "start");
    if (status == TENON_OK)
        status = driver_status(cuda.cuDriverGetVersion(&version), "give its version");
    if (status == TENON_OK)
        driver_version = version / 1000;
    return status;
}

Status nvrtc_open(void) {
    return driver_open() == TENON_OK ? open_once(&nvrtc, open_nvrtc) : TENON_ERROR_UNSUPPORTED;
}

Status blas_open(void) {
    return driver_open() == TENON_OK ? open_once(&blas, open_blas) : TENON_ERROR_UNSUPPORTED;
}

Status driver_status(int result, const char *doing) {
    const char *reason = NULL;
    if (!result)
        return TENON_OK;
    cuda.cuGetErrorString(result, &reason);
    return set_error(result == DRIVER_OUT_OF_MEMORY ? TENON_ERROR_MEMORY : TENON_ERROR_DEVICE,
                     "the CUDA driver could not %s: %s (error %d)", doing,
                     reason ? reason : "no reason given", result);
}
