// libhccl. An exchange takes a nanosecond a byte, in a kernel of its own.
#include "sim.h"

static __thread int depth, noted;
static __thread uint64_t noted_count;
static __thread Stream *noted_stream;

static int exchange(const char *name, uint64_t count, int type, Stream *stream) {
    uint64_t half_ns = count * (type == HCCL_FLOAT ? 4 : 2) / 2;
    static __thread Kernel server;
    server = (Kernel){"RunAicpuRpcSrvLaunch", "KERNEL_AICPU", half_ns};
    int status = rtKernelLaunch(&server, 1, NULL, 0, NULL, stream);
    return status ? status : sim_submit(stream, (Task){.kernel.ns = half_ns, .exchange = name, .count = count, .type = type});
}

int HcclAllReduce(void *from, void *to, uint64_t count, int type, int operation, void *ranks, Stream *stream) {
    REQUIRE(ranks, INVALID);
    return exchange("hcom_allReduce_", count, type, stream);
}

int HcclSend(void *data, uint64_t count, int type, uint32_t peer, void *ranks, Stream *stream) {
    REQUIRE(ranks && type == HCCL_HALF, INVALID);
    if (!depth) return exchange("hcom_send_", count, type, stream);
    noted++, noted_count += count, noted_stream = stream;
    return 0;
}

int HcclGroupStart(void) { return depth++, 0; }

int HcclGroupEnd(void) {
    REQUIRE(depth > 0, INVALID);
    if (--depth || !noted) return 0;
    uint64_t count = noted_count;
    noted = noted_count = 0;
    return exchange("hcom_batchSendRecv_", count, HCCL_HALF, noted_stream);
}
