// Three ways to multiply two n x n matrices. n is a multiple of TILE.
#define TILE 16

// Every work-item walks down a column of b, one cache line a step.
kernel void naive(global const float *a, global const float *b, global float *c, int n) {
    int column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int k = 0; k < n; k++)
        sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}

// A work-group stages a tile of each matrix in local memory.
kernel void local_memory(global const float *a, global const float *b, global float *c, int n) {
    local float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int x = get_local_id(0), y = get_local_id(1);
    int column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int start = 0; start < n; start += TILE) {
        a_tile[y][x] = a[row * n + start + x];
        b_tile[y][x] = b[(start + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++)
            sum += a_tile[y][k] * b_tile[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + column] = sum;
}

// A work-item keeps a tile of 4 x 4 results in registers.
kernel void tiled(global const float *a, global const float *b, global float *c, int n) {
    int column = get_global_id(0) * 4, row = get_global_id(1) * 4;
    float4 sums[4] = {0};
    for (int k = 0; k < n; k++) {
        float4 b_row = vload4(0, b + k * n + column);
        for (int i = 0; i < 4; i++)
            sums[i] += a[(row + i) * n + k] * b_row;
    }
    for (int i = 0; i < 4; i++)
        vstore4(sums[i], 0, c + (row + i) * n + column);
}
