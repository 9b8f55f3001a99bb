// The hardware's stall records. The compiler places the bits, so no shift or mask is shared with a decoder.
#include "drm_sim.h"

#include <stdatomic.h>

struct __attribute__((packed)) pvc_record {
    uint64_t ip : 29, active : 8, other : 8, control : 8, pipestall : 8, send : 8, dist_acc : 8, sbid : 8, sync : 8,
        inst_fetch : 8;
};

struct __attribute__((packed)) xe2_record {
    uint64_t ip : 29, tdr : 8, other : 8, control : 8, pipestall : 8, send : 8, dist_acc : 8, sbid : 8, sync : 8,
        inst_fetch : 8, active : 8, ex_id : 3, end_flag : 1;
};

struct __attribute__((packed)) xe3p_record {
    uint64_t ip : 61, tdr : 8, other : 8, control : 8, pipestall : 8, send : 8, dist_acc : 8, sbid : 8, sync : 8,
        inst_fetch : 8, active : 8, ex_id : 3, end_flag : 1;
};

union record {
    struct pvc_record pvc;
    struct xe2_record xe2;
    struct xe3p_record xe3p;
    uint64_t words[RECORD_BYTES / 8];
};

// An ip of 29 bits keeps only the offset in the 4 GiB instruction heap.
#define SET_COMMON_FIELDS(record)                \
    record.ip = gpu_address / 8;                 \
    record.active = counts[GPU_ACTIVE];          \
    record.other = counts[GPU_OTHER];            \
    record.control = counts[GPU_CONTROL];        \
    record.pipestall = counts[GPU_PIPESTALL];    \
    record.send = counts[GPU_SEND];              \
    record.dist_acc = counts[GPU_DIST_ACC];      \
    record.sbid = counts[GPU_SBID];              \
    record.sync = counts[GPU_SYNC];              \
    record.inst_fetch = counts[GPU_INST_FETCH]

static uint64_t noise(void) {
    static atomic_uint_fast64_t state;
    uint64_t bits = state += 0x9e3779b97f4a7c15;
    return (bits ^ bits >> 31) * 0xbf58476d1ce4e5b9;
}

void encode_record(uint8_t bytes[RECORD_BYTES], uint64_t gpu_address, const uint8_t counts[GPU_REASONS]) {
    // Nothing promises zeros in the unused bits, and ex_id and the end flag may have any value.
    union record record;
    for (size_t i = 0; i < RECORD_BYTES / 8; i++) record.words[i] = noise();
    switch (machine()->platform->layout) {
    case GPU_LAYOUT_PVC:
        SET_COMMON_FIELDS(record.pvc);
        break;
    case GPU_LAYOUT_XE2:
        SET_COMMON_FIELDS(record.xe2);
        record.xe2.tdr = counts[GPU_TDR];
        break;
    case GPU_LAYOUT_XE3P:
        SET_COMMON_FIELDS(record.xe3p);
        record.xe3p.tdr = counts[GPU_TDR];
        break;
    case GPU_NO_SAMPLING:
        abort();
    }
    memcpy(bytes, &record, RECORD_BYTES);
}
