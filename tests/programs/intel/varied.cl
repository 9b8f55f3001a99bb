// Kernels that compile to many different instructions. Nothing runs them.

#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

int __builtin_IB_dp4a_ss(int sum, int a, int b);
uint __builtin_IB_bfrev(uint bits);
uint __builtin_IB_ubfe(uint width, uint offset, uint bits);
uint __builtin_IB_bfi(uint width, uint offset, uint field, uint bits);
float8 __builtin_IB_sub_group16_fdpas_f_f_hf_hf_8_8(float8 sum, short8 a, int8 b);

kernel void bits(global uint *u, global int *s, global ulong *wide) {
    size_t i = get_global_id(0);
    uint a = u[i], b = u[i + 1], c = u[i + 2];
    u[i] = popcount(a) + clz(b) + ctz(c) + rotate(a, b) + (a >> c) + ((a & b) ^ (~c | a));
    u[i + 64] = mul_hi(a, b) + a / b + add_sat(b, c) + rhadd(a, c) + sub_sat(a, b);
    u[i + 128] = ~a;
    u[i + 192] = __builtin_IB_bfrev(a) ^ __builtin_IB_ubfe(a, b, c) ^ __builtin_IB_bfi(a, b, c, u[0]);
    s[i] = (s[i] >> b) % s[i + 1] + __builtin_IB_dp4a_ss(a, b, c);
    wide[i] = wide[i] * wide[i + 1] / wide[i + 2];
}

kernel void reals(global float *f, global double *d, global half *h) {
    size_t i = get_global_id(0);
    float x = f[i], y = f[i + 1];
    f[i] = floor(x) + ceil(y) + rint(x * y) + trunc(x / y) + (x > 0.0f ? x : y);
    f[i + 64] = sin(x) + pow(x, y) + erf(y) + (x - floor(x));
    d[i] = sqrt(d[i]) / d[i + 1] + log(d[i + 2]);
    h[i] = h[i] * h[i + 1] + (half)x;
}

kernel void branches(global int *values, local int *shared, int n) {
    int i = get_local_id(0), sum = 0;
    for (int j = 0; j < values[i]; j++) {
        if (values[j] == n) break;
        if (values[j] & 1) atomic_add(values + j, i);
        else sum += values[j + i];
    }
    if (values[i + 1] > 3) values[i + 2] = 1;
    else atomic_inc(shared + i);
    shared[i] = sub_group_reduce_add(sum) + intel_sub_group_shuffle(sum, values[i]);
    barrier(CLK_LOCAL_MEM_FENCE);
    values[i] = work_group_scan_inclusive_add(shared[n - i]);
}

__attribute__((intel_reqd_sub_group_size(16)))
kernel void matrices(global short8 *a, global int8 *b, global float8 *c) {
    size_t i = get_global_id(0);
    c[i] = __builtin_IB_sub_group16_fdpas_f_f_hf_hf_8_8(c[i], a[i], b[i]);
}
