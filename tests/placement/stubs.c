/* The few NVIDIA calls that must do something. Device memory is host memory, and no kernel runs. */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

/* Read and set by the tests. */
size_t bytes_to_device, bytes_to_host, graph_launches, refuse_capture, largest_allocation = -1;
size_t bytes_held, most_bytes_held, capacity = -1, allocations_in_capture;
static int capturing, capture_spoilt;

static int setting(const char *name, int otherwise) {
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

int cudaMallocHost(void **p, size_t n) { return posix_memalign(p, 256, n) ? 2 : 0; }

int cudaMalloc(void **p, size_t n) {
    if (capturing) {  /* CUDA forbids it */
        allocations_in_capture++, capture_spoilt = 1;
        return 900;
    }
    if (n > largest_allocation || bytes_held + n > capacity || cudaMallocHost(p, n)) return 2;
    bytes_held += malloc_usable_size(*p);
    if (bytes_held > most_bytes_held) most_bytes_held = bytes_held;
    return 0;
}

int cudaFree(void *p) { bytes_held -= malloc_usable_size(p); free(p); return 0; }
int cudaFreeHost(void *p) { free(p); return 0; }
int cudaGetDeviceCount(int *n) { *n = 1; return 0; }
int cudaGetDevice(int *device) { *device = 0; return 0; }
int cudaSetDevice(void) { return setting("STUB_GPUS", 1) ? 0 : 100; }
int cudaStreamBeginCapture(void) { capturing = 1, capture_spoilt = 0; return 0; }
int cudaStreamEndCapture(void *stream, void **graph) {
    capturing = 0, *graph = graph;
    return refuse_capture || capture_spoilt;
}
int cudaGraphLaunch(void) { graph_launches++; return 0; }
const char *cudaGetErrorString(int code) { return code == 2 ? "out of memory" : "stub"; }

int cudaMemcpy(void *to, const void *from, size_t n, int kind) {
    if (kind == 1) bytes_to_device += n;
    if (kind == 2) bytes_to_host += n;
    memmove(to, from, n);
    return 0;
}

int cudaMemcpyAsync(void *to, const void *from, size_t n, int kind) {
    return cudaMemcpy(to, from, n, kind);
}

int cuInit(void) { return 0; }
int cuDriverGetVersion(int *version) { *version = setting("STUB_DRIVER", 99000); return 0; }
int cuDeviceGet(int *device) { *device = 0; return setting("STUB_GPUS", 1) ? 0 : 100; }
int cuDeviceGetName(char *name) { strcpy(name, "Stub GPU"); return 0; }
int cuDeviceGetAttribute(int *value, int which) { *value = which == 75 ? 9 : 0; return 0; }
