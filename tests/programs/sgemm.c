// Multiplies matrices with CLBlast, and prints a checksum.
#include "common.h"
#include <clblast_c.h>

enum { N = 128 };

static SITE void multiply(cl_command_queue queue, cl_mem a, cl_mem c) {
    CHECK(CLBlastSgemm(CLBlastLayoutRowMajor, CLBlastTransposeNo, CLBlastTransposeNo, N, N, N, 1, a, 0, N, a, 0, N, 1, c, 0, N, &queue, NULL));
}

int main(void) {
    static float matrix[N * N];
    for (int i = 0; i < N * N; i++)
        matrix[i] = i % 7;
    open_device();
    cl_command_queue queue = new_queue(0);
    cl_mem a = new_buffer(sizeof matrix), c = new_buffer(sizeof matrix);
    CHECK(clEnqueueWriteBuffer(queue, a, CL_TRUE, 0, sizeof matrix, matrix, 0, NULL, NULL));
    CHECK(clEnqueueCopyBuffer(queue, a, c, 0, 0, sizeof matrix, 0, NULL, NULL));
    for (int i = 0; i < 20; i++)
        multiply(queue, a, c);
    CHECK(clEnqueueReadBuffer(queue, c, CL_TRUE, 0, sizeof matrix, matrix, 0, NULL, NULL));
    double sum = 0;
    for (int i = 0; i < N * N; i++)
        sum += matrix[i] * (i % 13);
    printf("%.0f\n", sum);
}
