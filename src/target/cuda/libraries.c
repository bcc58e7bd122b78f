// Opens each library once, and fills in its part of `cuda`. A failure is remembered, and given to
// every later caller.
#include "target/cuda/libraries.h"

#include "base/library.h"
#include "os/libraries.h"
#include "os/locks.h"

#include <stdio.h>

enum { OLDEST_CUDA = 12 };

CudaFunctions cuda;

typedef struct CudaLibrary {
    const char *title;
    const char *variable;
    const char *stem;   // of the file's name, before its version
    const char *remedy; // for its absence
    Once once;
    Library file;
} CudaLibrary;

static CudaLibrary driver = {"the CUDA driver", "TENON_CUDA_DRIVER", "libcuda.so.",
                             "Install NVIDIA's driver", .once = ONCE_INITIALISER};
static CudaLibrary nvrtc = {"NVRTC", "TENON_NVRTC", "libnvrtc.so.",
                            "Install the CUDA toolkit, or a build of PyTorch for CUDA",
                            .once = ONCE_INITIALISER};
static CudaLibrary blas = {"cuBLASLt", "TENON_CUBLASLT", "libcublasLt.so.",
                           "Install the CUDA toolkit, or a build of PyTorch for CUDA",
                           .once = ONCE_INITIALISER};

static bool open_newest(CudaLibrary *l, int newest, int oldest,
                        bool (*open)(Library *, const char *name)) {
    for (int version = newest; version >= oldest; version--) {
        char name[64];
        snprintf(name, sizeof name, "%s%d", l->stem, version);
        if (open(&l->file, name))
            return true;
    }
    return false;
}

// One that the process has already, such as PyTorch's, comes before a newer one.
static void find_library(CudaLibrary *l, int newest, int oldest) {
    if (!library_from_variable(&l->file, l->variable) &&
        !open_newest(l, newest, oldest, library_from_process) &&
        !open_newest(l, newest, oldest, library_from_directories))
        snprintf(l->file.failure, sizeof l->file.failure, "%s was not found. %s", l->title,
                 l->remedy);
}

static void find_function(Library *file, const char *name, void *pointer) {
    if (!*file->failure && !library_function(file->handle, name, pointer))
        snprintf(file->failure, sizeof file->failure, "%s lacks %s; Tenon needs CUDA %d or later",
                 file->path, name, OLDEST_CUDA);
}

#define FIND_FUNCTION(symbol, ...) find_function(&l->file, #symbol, (void *)&cuda.symbol);

static _Atomic int driver_version; // its major one, once it has started

static void open_driver(void) {
    CudaLibrary *l = &driver;
    find_library(l, 1, 1);
    FOR_DRIVER_FUNCTIONS(FIND_FUNCTION)
}

// A driver cannot run what a later CUDA than its own compiles.
static void open_nvrtc(void) {
    CudaLibrary *l = &nvrtc;
    find_library(l, driver_version, OLDEST_CUDA);
    FOR_NVRTC_FUNCTIONS(FIND_FUNCTION)
    // NVRTC opens libnvrtc-builtins by its name alone, which fails if both are in a Python wheel.
    // It does find one that is loaded already.
    if (l->file.handle)
        library_open_beside(l->file.path, "libnvrtc-builtins.so.*");
}

static void open_blas(void) {
    CudaLibrary *l = &blas;
    find_library(l, driver_version, OLDEST_CUDA);
    FOR_BLAS_FUNCTIONS(FIND_FUNCTION)
}

static Status open_once(CudaLibrary *l, void (*open)(void)) {
    run_once(&l->once, open);
    return *l->file.failure ? set_error(TENON_ERROR_UNSUPPORTED, "%s", l->file.failure) : TENON_OK;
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
