// A SYCL program for the test Level Zero driver, which runs no code: each kernel takes a millisecond.
// Usage: app_sycl [in-order] [profiling]. It launches `Heavy` 8 times from heavy() and `Light` 2 times from light(),
// and copies 4096 bytes each way. With `profiling` it prints the time of each launch.
#include <sycl/sycl.hpp>

#include <cstdio>
#include <set>
#include <string>
#include <vector>

#define SITE __attribute__((noinline, disable_tail_calls))

constexpr size_t COUNT = 1024;
static std::vector<sycl::event> launches;

SITE void heavy(sycl::queue &queue, float *values) {
    launches.push_back(queue.parallel_for<class Heavy>(sycl::nd_range<1>(COUNT, 32), [=](sycl::nd_item<1> item) {
        values[item.get_global_id(0)] *= 2.0f;
    }));
}

SITE void light(sycl::queue &queue, float *values) {
    launches.push_back(queue.single_task<class Light>([=] { values[0] += 1.0f; }));
}

SITE void upload(sycl::queue &queue, float *to, const float *from) { queue.copy(from, to, COUNT).wait(); }
SITE void download(sycl::queue &queue, float *to, const float *from) { queue.copy(from, to, COUNT).wait(); }
SITE void finish(sycl::queue &queue) { queue.wait(); }

static sycl::property_list properties(bool in_order, bool profiling) {
    namespace property = sycl::property::queue;
    if (in_order && profiling) return {property::in_order(), property::enable_profiling()};
    if (in_order) return {property::in_order()};
    if (profiling) return {property::enable_profiling()};
    return {};
}

int main(int argc, char **argv) {
    std::set<std::string> words(argv + 1, argv + argc);
    sycl::queue queue(sycl::gpu_selector_v, properties(words.count("in-order"), words.count("profiling")));
    std::vector<float> sent(COUNT, 7.0f), received(COUNT);
    float *values = sycl::malloc_device<float>(COUNT, queue);
    upload(queue, values, sent.data());
    for (int i = 0; i < 8; i++) heavy(queue, values);
    for (int i = 0; i < 2; i++) light(queue, values);
    finish(queue);
    download(queue, received.data(), values);
    for (const sycl::event &launch : launches) {
        if (!words.count("profiling")) break;
        namespace info = sycl::info::event_profiling;
        std::printf("%lu ns\n",
                    launch.get_profiling_info<info::command_end>() - launch.get_profiling_info<info::command_start>());
    }
    launches.clear();
    sycl::free(values, queue);
    std::puts(received == sent ? "done" : "the copies differ");
    return received != sent;
}
