// The ways in which SYCL names a kernel, and those in which it puts a launch off. Each kernel is launched once.
#include <sycl/sycl.hpp>

#include <future>
#include <thread>

constexpr size_t ITEMS = 4096;
// SYCL rounds a large range that is no multiple of 16, and then launches a wrapper of the kernel.
constexpr size_t ODD_ITEMS = 4099;

static float churn(float value) {
    for (int round = 0; round < 20000; round++)
        value = value * 0.5f + sycl::sqrt(value);
    return value;
}

namespace shapes {
template <typename T, int Width> class Fill;

struct Functor {
    float *data;
    void operator()(sycl::id<1> i) const { data[i] = churn(data[i]); }
};
} // namespace shapes

void named(sycl::queue &queue, float *data) {
    queue.parallel_for<class Named>(ITEMS, [=](sycl::id<1> i) { data[i] = 1; }).wait();
    queue.parallel_for<shapes::Fill<float, 4>>(ITEMS, [=](sycl::id<1> i) { data[i] = 2; }).wait();
    queue.parallel_for(ITEMS, shapes::Functor{data}).wait();
}

void unnamed(sycl::queue &queue, float *data) {
    queue.single_task([=] { data[0] = 3; }).wait();
    queue.single_task([=] { data[1] = 4; }).wait();
}

// Lambdas are numbered by their parameters, so both of these are the first.
void namesakes(sycl::queue &queue, float *data) {
    queue.single_task([=] { data[0] = 3; }).wait();
    queue.parallel_for(ITEMS, [=](sycl::id<1> i) { data[i] = 4; }).wait();
}

void in_groups(sycl::queue &queue, float *data) {
    queue.submit([&](sycl::handler &handler) { handler.parallel_for(ITEMS, [=](auto i) { data[i] = 5; }); }).wait();
    queue.submit([&](sycl::handler &handler) { handler.parallel_for(ITEMS, [=](auto i) { data[i] = 6; }); }).wait();
}

template <typename T> void generic(sycl::queue &queue, T *data) {
    queue.parallel_for(ITEMS, [=](sycl::id<1> i) { data[i] = 7; }).wait();
}

void rounded(sycl::queue &queue, float *data) {
    queue.parallel_for<class Rounded>(ODD_ITEMS, [=](sycl::id<1> i) { data[i] = churn(data[i]); }).wait();
    queue.parallel_for(ODD_ITEMS, [=](sycl::id<1> i) { data[i] = 8; }).wait();
}

void reduce(sycl::queue &queue, float *data) {
    auto total = sycl::reduction(data + ITEMS, sycl::plus<float>());
    auto add = [=](sycl::id<1> i, auto &sum) { sum += churn(data[i]); };
    queue.parallel_for<class Sum>(sycl::range{ITEMS}, total, add).wait();
    queue.parallel_for(sycl::range{ITEMS}, total, [=](sycl::id<1> i, auto &sum) { sum += data[i]; }).wait();
}

// The task lasts until the kernel has been submitted, so the kernel cannot be launched at once.
template <typename Name> sycl::event submit_behind_task(sycl::queue &queue, float *data) {
    std::promise<void> submitted;
    auto wait = [future = submitted.get_future().share()] { future.wait(); };
    auto task = queue.submit([&](sycl::handler &handler) { handler.host_task(wait); });
    auto kernel = queue.single_task<Name>(task, [=] { data[0] = -1; });
    submitted.set_value();
    return kernel;
}

// It makes no call that could launch the kernel, which leaves that to SYCL's thread.
void poll_after_task(sycl::queue &queue, float *data) {
    data[0] = 0;
    auto kernel = submit_behind_task<class Polled>(queue, data);
    while (*static_cast<volatile float *>(data) == 0)
        std::this_thread::yield();
    kernel.wait();
}

void wait_after_task(sycl::queue &queue, float *data) { submit_behind_task<class Awaited>(queue, data).wait(); }

void inside_host_task(sycl::queue &queue, float *data) {
    sycl::queue other{queue.get_context(), queue.get_device()};
    auto launch = [&] { other.single_task<class InsideTask>([=] { data[0] = 10; }).wait(); };
    queue.submit([&](sycl::handler &handler) { handler.host_task(launch); }).wait();
}

void after_host_accessor(sycl::queue &queue, sycl::buffer<float> &buffer) {
    {
        sycl::host_accessor held{buffer};
        queue.submit([&](sycl::handler &handler) {
            sycl::accessor data{buffer, handler};
            handler.parallel_for<class AfterAccessor>(ITEMS, [=](sycl::id<1> i) { data[i] = churn(i[0]); });
        });
    }
    queue.wait();
}

int main() {
    sycl::queue queue;
    float *data = sycl::malloc_shared<float>(ODD_ITEMS, queue);
    unnamed(queue, data);
    named(queue, data);
    namesakes(queue, data);
    in_groups(queue, data);
    generic(queue, data);
    rounded(queue, data);
    reduce(queue, data);

    sycl::buffer<float> buffer{ITEMS};
    poll_after_task(queue, data);
    wait_after_task(queue, data);
    inside_host_task(queue, data);
    after_host_accessor(queue, buffer);
    sycl::free(data, queue);
}
