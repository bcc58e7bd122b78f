// Opens each library once, and fills in its part of `cuda`. A failure is remembered, and given to
// every later caller.
#include "target/cuda/libraries.h"

#include "base/library.h"
#include "os/files.h"
#include "os/libraries.h"
#include "os/locks.h"

#include <inttypes.h>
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
    _Atomic int version; // 0 until it has been asked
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
    if (!library_is_out_of_reach(&l->file, l->title) &&
        !library_from_variable(&l->file, l->variable) &&
        !open_newest(l, newest, oldest, library_from_process) &&
        !open_newest(l, newest, oldest, library_from_directories))
        snprintf(l->file.failure, sizeof l->file.failure, "%s was not found (%s%d%s). %s", l->title,
                 l->stem, newest, newest > oldest ? " or older" : "", l->remedy);
}

static void find_function(Library *file, const char *name, void *pointer) {
    if (!*file->failure && !library_function(file->handle, name, pointer))
        snprintf(file->failure, sizeof file->failure, "%s lacks %s; Tenon needs CUDA %d or later",
                 file->path, name, OLDEST_CUDA);
}

#define FIND_FUNCTION(symbol, ...) find_function(&l->file, #symbol, (void *)&cuda.symbol);

static void open_driver(void) {
    CudaLibrary *l = &driver;
    find_library(l, 1, 1);
    FOR_DRIVER_FUNCTIONS(FIND_FUNCTION)
}

// NVRTC opens the libnvrtc-builtins of its own version by name alone, which fails if both are in a
// Python wheel. It does find one that is loaded already.
static void load_builtins(int major, int minor) {
    char name[64];
    snprintf(name, sizeof name, "libnvrtc-builtins.so.%d.%d", major, minor);
    if (!library_open_if_loaded(name))
        library_open_beside(nvrtc.file.path, name);
}

static char release[64];

// NVRTC does not tell its patch number, so the size of its file stands for that.
static void name_release(int major, int minor) {
    FileFacts facts = {0};
    path_regular_facts(CURRENT_DIRECTORY, nvrtc.file.path, &facts);
    snprintf(release, sizeof release, "NVRTC %d.%d of %" PRId64 " bytes", major, minor,
             facts.bytes);
}

// A driver cannot run what a later major version of CUDA than its own compiles.
static void open_nvrtc(void) {
    CudaLibrary *l = &nvrtc;
    int newest = driver.version / MAJOR_STEP;
    find_library(l, newest, OLDEST_CUDA);
    FOR_NVRTC_FUNCTIONS(FIND_FUNCTION)
    if (*l->file.failure)
        return;
    int major = 0;
    int minor = 0;
    int result = cuda.nvrtcVersion(&major, &minor);
    if (result) {
        snprintf(l->file.failure, sizeof l->file.failure,
                 "NVRTC could not give its version (error %d)", result);
    } else if (major > newest) {
        snprintf(l->file.failure, sizeof l->file.failure,
                 "%.4000s is NVRTC %d.%d, whose code a driver for CUDA %d cannot run. Update the "
                 "driver, or set TENON_NVRTC to an older one",
                 l->file.path, major, minor, newest);
    } else {
        l->version = major * MAJOR_STEP + minor * MINOR_STEP;
        load_builtins(major, minor);
        name_release(major, minor);
    }
}

static void open_blas(void) {
    CudaLibrary *l = &blas;
    find_library(l, driver.version / MAJOR_STEP, OLDEST_CUDA);
    FOR_BLAS_FUNCTIONS(FIND_FUNCTION)
}

static Status open_once(CudaLibrary *l, void (*open)(void)) {
    run_once(&l->once, open);
    return *l->file.failure ? set_error(TENON_ERROR_UNSUPPORTED, "%s", l->file.failure) : TENON_OK;
}

Status driver_open(void) {
    Status status = open_once(&driver, open_driver);
    if (status != TENON_OK || driver.version)
        return status;
    int version = 0;
    status = driver_status(cuda.cuInit(0), "start");
    if (status == TENON_OK)
        status = driver_status(cuda.cuDriverGetVersion(&version), "give its version");
    if (status == TENON_OK && version < OLDEST_CUDA * MAJOR_STEP)
        return set_error(TENON_ERROR_UNSUPPORTED,
                         "the driver is for CUDA %d, and Tenon needs %d or later. Update it",
                         version / MAJOR_STEP, OLDEST_CUDA);
    if (status == TENON_OK)
        driver.version = version;
    return status;
}

Status nvrtc_open(void) {
    return driver_open() == TENON_OK ? open_once(&nvrtc, open_nvrtc) : TENON_ERROR_UNSUPPORTED;
}

Status blas_open(void) {
    return driver_open() == TENON_OK ? open_once(&blas, open_blas) : TENON_ERROR_UNSUPPORTED;
}

int driver_version(void) {
    return driver.version;
}

int nvrtc_version(void) {
    return nvrtc.version;
}

const char *nvrtc_release(void) {
    return release;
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
