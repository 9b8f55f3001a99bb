// Only one of these has a buffer for printf.

kernel void quiet(ulong script, global int *values) { values[0] = 1; }

kernel void talks(ulong script, global int *values) { printf("%d\n", values[0]); }
