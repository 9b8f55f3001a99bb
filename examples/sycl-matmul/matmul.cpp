// Three ways to multiply matrices in SYCL. It is an ordinary program that knows nothing of aiflame.
// Build: icpx -fsycl -O2 -g matmul.cpp -o matmul
// On Intel's CPU runtime -g slows kernels that have barriers, so compare the versions' speeds without it.
#include <sycl/sycl.hpp>

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <utility>
#include <vector>

constexpr size_t N = 512;    // rows and columns of each matrix
constexpr size_t GROUP = 16; // work-items along each side of a work-group
constexpr size_t TILE = 4;   // results along each side of a work-item's tile
constexpr int REPEATS = 12;
static_assert(N % GROUP == 0 && N % TILE == 0);

using Matrix = sycl::buffer<float, 2>;

// Each work-item computes one result, straight from global memory.
sycl::event multiply_basic(sycl::queue &queue, Matrix &left, Matrix &right, Matrix &product) {
    return queue.submit([&](sycl::handler &handler) {
        sycl::accessor a{left, handler, sycl::read_only};
        sycl::accessor b{right, handler, sycl::read_only};
        sycl::accessor c{product, handler, sycl::write_only, sycl::no_init};

        handler.parallel_for<class Basic>(sycl::range{N, N}, [=](sycl::id<2> index) {
            const size_t row = index[0], column = index[1];
            float sum = 0;
            for (size_t k = 0; k < N; k++)
                sum += a[row][k] * b[k][column];
            c[index] = sum;
        });
    });
}

// A work-group copies a block of each input to local memory, where all its work-items read it.
sycl::event multiply_local(sycl::queue &queue, Matrix &left, Matrix &right, Matrix &product) {
    return queue.submit([&](sycl::handler &handler) {
        sycl::accessor a{left, handler, sycl::read_only};
        sycl::accessor b{right, handler, sycl::read_only};
        sycl::accessor c{product, handler, sycl::write_only, sycl::no_init};
        sycl::local_accessor<float, 2> a_block{{GROUP, GROUP}, handler}, b_block{{GROUP, GROUP}, handler};

        const sycl::nd_range<2> groups{{N, N}, {GROUP, GROUP}};
        handler.parallel_for<class LocalAccessor>(groups, [=](sycl::nd_item<2> item) {
            const size_t row = item.get_global_id(0), column = item.get_global_id(1);
            const size_t y = item.get_local_id(0), x = item.get_local_id(1);
            float sum = 0;
            for (size_t start = 0; start < N; start += GROUP) {
                a_block[y][x] = a[row][start + x];
                b_block[y][x] = b[start + y][column];
                sycl::group_barrier(item.get_group());
                for (size_t k = 0; k < GROUP; k++)
                    sum += a_block[y][k] * b_block[k][x];
                sycl::group_barrier(item.get_group());
            }
            c[row][column] = sum;
        });
    });
}

// Each work-item keeps a tile of results in registers, so that every value it loads is used TILE times.
sycl::event multiply_tiled(sycl::queue &queue, Matrix &left, Matrix &right, Matrix &product) {
    return queue.submit([&](sycl::handler &handler) {
        sycl::accessor a{left, handler, sycl::read_only};
        sycl::accessor b{right, handler, sycl::read_only};
        sycl::accessor c{product, handler, sycl::write_only, sycl::no_init};

        handler.parallel_for<class Tiled>(sycl::range{N / TILE, N / TILE}, [=](sycl::id<2> tile) {
            const size_t top = tile[0] * TILE, first = tile[1] * TILE;
            float sums[TILE][TILE] = {};
            for (size_t k = 0; k < N; k++)
                for (size_t y = 0; y < TILE; y++)
                    for (size_t x = 0; x < TILE; x++)
                        sums[y][x] += a[top + y][k] * b[k][first + x];
            for (size_t y = 0; y < TILE; y++)
                for (size_t x = 0; x < TILE; x++)
                    c[top + y][first + x] = sums[y][x];
        });
    });
}

// Small whole numbers, so that every order of adding gives the same sums.
std::vector<float> make_input(size_t period) {
    std::vector<float> values(N * N);
    for (size_t i = 0; i < values.size(); i++)
        values[i] = i % period;
    return values;
}

std::vector<float> multiply_on_host(const std::vector<float> &a, const std::vector<float> &b) {
    std::vector<float> c(N * N);
    for (size_t row = 0; row < N; row++)
        for (size_t k = 0; k < N; k++)
            for (size_t column = 0; column < N; column++)
                c[row * N + column] += a[row * N + k] * b[k * N + column];
    return c;
}

uint64_t duration_ns(const sycl::event &event) {
    using namespace sycl::info::event_profiling;
    return event.get_profiling_info<command_end>() - event.get_profiling_info<command_start>();
}

int main() try {
    sycl::queue queue{sycl::property::queue::enable_profiling{}};
    std::cout << queue.get_device().get_info<sycl::info::device::name>() << '\n';

    const std::vector<float> a = make_input(7), b = make_input(5), expected = multiply_on_host(a, b);
    Matrix left{a.data(), {N, N}}, right{b.data(), {N, N}};

    const std::pair<const char *, decltype(&multiply_basic)> versions[] = {
        {"basic", multiply_basic}, {"local", multiply_local}, {"tiled", multiply_tiled}};
    for (const auto &[name, multiply] : versions) {
        Matrix product{{N, N}};
        uint64_t total_ns = 0;
        for (int repeat = 0; repeat < REPEATS; repeat++)
            total_ns += duration_ns(multiply(queue, left, right, product));

        const sycl::host_accessor result{product, sycl::read_only};
        if (!std::equal(expected.begin(), expected.end(), result.begin())) {
            std::cerr << "matmul: the " << name << " version gives a wrong result\n";
            return 1;
        }
        std::cout << name << ": " << total_ns / 1e6 << " ms\n";
    }
} catch (const sycl::exception &error) {
    std::cerr << "matmul: " << error.what() << '\n';
    return 1;
}
