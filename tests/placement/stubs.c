/* The few NVIDIA calls that must do something. Device memory is host memory, and no kernel runs. */
#include <stdlib.h>
#include <string.h>

/* Read and set by the tests. */
size_t bytes_to_device, bytes_to_host, graph_launches, refuse_capture, largest_allocation = -1;

static int setting(const char *name, int otherwise) {
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

int cudaMallocHost(void **p, size_t n) { return posix_memalign(p, 256, n) ? 2 : 0; }
int cudaMalloc(void **p, size_t n) { return n > largest_allocation ? 2 : cudaMallocHost(p, n); }
int cudaFree(void *p) { free(p); return 0; }
int cudaFreeHost(void *p) { free(p); return 0; }
int cudaGetDeviceCount(int *n) { *n = 1; return 0; }
int cudaGetDevice(int *device) { *device = 0; return 0; }
int cudaSetDevice(void) { return setting("STUB_GPUS", 1) ? 0 : 100; }
int cudaStreamEndCapture(void *stream, void **graph) { *graph = graph; return refuse_capture; }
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

int cuDriverGetVersion(int *version) { *version = setting("STUB_DRIVER", 99000); return 0; }
int cuDeviceGet(int *device) { *device = 0; return setting("STUB_GPUS", 1) ? 0 : 100; }
int cuDeviceGetName(char *name) { strcpy(name, "Stub GPU"); return 0; }
int cuDeviceGetAttribute(int *value, int which) { *value = which == 75 ? 9 : 0; return 0; }
