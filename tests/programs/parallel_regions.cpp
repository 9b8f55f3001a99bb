// Calls operators on two threads, in each kind of parallel region. Each kind has an operator of its own.
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/cos.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/sin.h>
#include <ATen/ops/tan.h>
#include <ATen/ops/tanh.h>
#include <ATen/record_function.h>

#include <future>

constexpr int CALLS = 60;

static void in_own_region(at::Tensor (*function)(const at::Tensor &), const at::Tensor &x) {
#pragma omp parallel for num_threads(2)
    for (int i = 0; i < CALLS; i++)
        function(x);
}

static void in_parallel_for(at::Tensor (*function)(const at::Tensor &), const at::Tensor &x) {
    at::parallel_for(0, CALLS, 1, [&](int64_t begin, int64_t end) {
        for (; begin < end; begin++)
            function(x);
    });
}

int main() {
    at::set_num_threads(2);
    auto x = at::ones({8});
    in_own_region(at::sin, x);
    in_parallel_for(at::cos, x);
    {
        RECORD_FUNCTION("outer", std::vector<c10::IValue>());
        in_parallel_for(at::tan, x);
    }
    // An operator on an unrelated thread is not one that the region works for.
    RECORD_FUNCTION("unrelated", std::vector<c10::IValue>());
    std::async(std::launch::async, [&] { in_own_region(at::tanh, x); }).get();
}
