// One kernel a file, since older compilers write no line table otherwise. `script` is for the test driver.
// A stall is counted at the instruction that needs the value, so the whole loop is on one line.
kernel void memory_bound(ulong script, global uint *values, global const uint *next, uint rounds) {
    uint at = values[get_global_id(0)];
    for (uint round = 0; round < rounds; round++) at = next[at]; // the memory-bound line
    values[get_global_id(0)] = at;
}
