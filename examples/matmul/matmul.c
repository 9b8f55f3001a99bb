// An ordinary OpenCL program that knows nothing of aiflame. Usage: matmul path/to/matmul.cl
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 512, TILE = 16, REPEATS = 12 };

static float a[N * N], b[N * N], c[N * N];
static cl_command_queue queue;
static cl_program program;
static cl_mem a_buffer, b_buffer, c_buffer;

static void check(cl_int status, const char *what) {
    if (status != CL_SUCCESS) {
        fprintf(stderr, "matmul: cannot %s: OpenCL error %d\n", what, status);
        exit(1);
    }
}

static void build_program(cl_context context, const char *path) {
    static char directive[4200], source[1 << 16];
    FILE *file = fopen(path, "r");
    if (!file || !fread(source, 1, sizeof source - 1, file)) {
        perror(path);
        exit(1);
    }
    fclose(file);
    // OpenCL takes source as a string. This line gives compiler errors, and profiles, its file name.
    snprintf(directive, sizeof directive, "#line 1 \"%s\"\n", path);
    const char *strings[] = {directive, source};
    cl_int status;
    program = clCreateProgramWithSource(context, 2, strings, NULL, &status);
    check(status, "create the program");
    check(clBuildProgram(program, 0, NULL, "", NULL, NULL), "build the kernels");
}

static void set_up(const char *source_path) {
    cl_platform_id platform;
    cl_device_id device;
    cl_int status;
    check(clGetPlatformIDs(1, &platform, NULL), "find a platform");
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL), "find a device");
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    check(status, "create a context");
    queue = clCreateCommandQueueWithProperties(context, device, NULL, &status);
    check(status, "create a queue");
    build_program(context, source_path);

    cl_mem *buffers[] = {&a_buffer, &b_buffer, &c_buffer};
    for (int i = 0; i < 3; i++) {
        *buffers[i] = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof a, NULL, &status);
        check(status, "create a buffer");
    }
    // Small whole numbers, so that every order of adding gives the same sums.
    for (int i = 0; i < N * N; i++) {
        a[i] = i % 7;
        b[i] = i % 5;
    }
    check(clEnqueueWriteBuffer(queue, a_buffer, CL_TRUE, 0, sizeof a, a, 0, NULL, NULL), "write a");
    check(clEnqueueWriteBuffer(queue, b_buffer, CL_TRUE, 0, sizeof b, b, 0, NULL, NULL), "write b");
}

static void multiply(const char *kernel_name, size_t items_a_side) {
    cl_int status, n = N;
    cl_kernel kernel = clCreateKernel(program, kernel_name, &status);
    check(status, "create a kernel");
    cl_mem buffers[] = {a_buffer, b_buffer, c_buffer};
    for (int i = 0; i < 3; i++)
        check(clSetKernelArg(kernel, i, sizeof(cl_mem), &buffers[i]), "set an argument");
    check(clSetKernelArg(kernel, 3, sizeof n, &n), "set an argument");

    size_t global[] = {items_a_side, items_a_side}, local[] = {TILE, TILE};
    for (int i = 0; i < REPEATS; i++)
        check(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, global, local, 0, NULL, NULL), "launch");
    check(clEnqueueReadBuffer(queue, c_buffer, CL_TRUE, 0, sizeof c, c, 0, NULL, NULL), "read c");
    clReleaseKernel(kernel);
}

static double checksum(void) {
    double sum = 0;
    for (int i = 0; i < N * N; i++)
        sum += (double)c[i] * (i % 13);
    return sum;
}

static double multiply_naively(void) {
    multiply("naive", N);
    return checksum();
}

static double multiply_in_local_memory(void) {
    multiply("local_memory", N);
    return checksum();
}

static double multiply_in_tiles(void) {
    multiply("tiled", N / 4);
    return checksum();
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: matmul path/to/matmul.cl\n");
        return 2;
    }
    set_up(argv[1]);
    double naive = multiply_naively();
    double local_memory = multiply_in_local_memory();
    double tiled = multiply_in_tiles();
    printf("checksums: %.0f %.0f %.0f\n", naive, local_memory, tiled);
    return naive == local_memory && naive == tiled ? 0 : 1;
}
