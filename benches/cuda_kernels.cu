// 32 kernels for the test driver, which does not run them. Their names are as long as those of PyTorch's.
#define DEFINE(n)                                                                                                 \
    extern "C" __global__ void                                                                                    \
        vectorized_elementwise_kernel_of_a_binary_functor_over_three_arrays_of_bfloat16_with_a_trivial_offset_calculator_and_loads_and_stores_without_a_cast_##n( \
            float *data) {                                                                                        \
        data[threadIdx.x] = __sinf(data[threadIdx.x]) * 1##n;                                                     \
    }
#define EIGHT(n) DEFINE(n##0) DEFINE(n##1) DEFINE(n##2) DEFINE(n##3) DEFINE(n##4) DEFINE(n##5) DEFINE(n##6) DEFINE(n##7)
EIGHT(0) EIGHT(1) EIGHT(2) EIGHT(3)
