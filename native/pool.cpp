// Max and average pooling: the checks that keep the kernel in bounds, and its threads.
#include "arrays.h"

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <new>
#include <thread>

#include "pool_tiles.h"

namespace headrace {
namespace {

using namespace pooling;

constexpr int64_t kBytesPerThread = 1 << 20;  // Less is done before a thread has started.
constexpr int64_t kBytesToReleaseGil = 256 << 10;  // Getting it back can take 5 ms.
constexpr int64_t kLongest = int64_t(1) << 60;  // Sums of a few lengths cannot overflow.

Kernel kernel_of(PyArrayObject* array, bool average) {
  const bool is_signed = PyArray_ISSIGNED(array);
  if (PyArray_TYPE(array) == NPY_FLOAT) return kernel_for<float>(average);
  if (PyArray_TYPE(array) == NPY_DOUBLE) return kernel_for<double>(average);
  switch (PyArray_ISINTEGER(array) ? PyArray_ITEMSIZE(array) : 0) {
    case 1: return is_signed ? kernel_for<int8_t>(average) : kernel_for<uint8_t>(average);
    case 2: return is_signed ? kernel_for<int16_t>(average) : kernel_for<uint16_t>(average);
    case 4: return is_signed ? kernel_for<int32_t>(average) : kernel_for<uint32_t>(average);
    case 8: return is_signed ? kernel_for<int64_t>(average) : kernel_for<uint64_t>(average);
    default: throw nb::type_error("expected float32, float64 or integers");
  }
}

void require_inside(const Axis& axis) {
  const auto within = [](int64_t n, int64_t least) { return least <= n && n <= kLongest; };
  const bool inside = within(axis.size, 1) && within(axis.stride, 1) && within(axis.before, 0) &&
                      within(axis.after, 1) &&
                      axis.outputs - 1 <= (axis.size + axis.before - 1) / axis.stride;
  if (!inside) throw nb::index_error("a window is out of range");
}

// The tiles of one call. The caller waits for the tiles and not for the threads, which on a busy
// machine may start long after the work is done. Those find no tile, and never touch the arrays.
class Job {
 public:
  Job(const Plan& plan, int64_t threads) : plan_(plan), tiles_(plan.tiles()), threads_(threads) {}

  void work() {
    Worker worker(plan_);
    for (Range run; (run = claim()).size() > 0;) {
      try {
        for (int64_t i = run.first; i < run.last && !out_of_memory_; ++i) worker.pool_tile(i);
      } catch (const std::bad_alloc&) {
        out_of_memory_ = true;
      }
      const std::lock_guard lock(mutex_);
      if ((done_ += run.size()) == tiles_) finished_.notify_one();
    }
  }

  void wait() {
    std::unique_lock lock(mutex_);
    finished_.wait(lock, [&] { return done_ == tiles_; });
    if (out_of_memory_) throw std::bad_alloc();
  }

 private:
  // Neighbouring tiles share inputs, so runs start long. They shrink, so that threads end together.
  Range claim() {
    const std::lock_guard lock(mutex_);
    const int64_t first = next_, parts = 4 * threads_;
    next_ += (tiles_ - first + parts - 1) / parts;
    return {first, next_};
  }

  const Plan plan_;
  const int64_t tiles_, threads_;
  std::atomic<bool> out_of_memory_{false};
  std::mutex mutex_;
  std::condition_variable finished_;
  int64_t next_ = 0, done_ = 0;
};

void run(const Plan& plan, int64_t threads) {
  threads = std::clamp<int64_t>(threads, 1, plan.tiles());
  const auto job = std::make_shared<Job>(plan, threads);
  try {
    for (int64_t i = 1; i < threads; ++i) std::thread([job] { job->work(); }).detach();
  } catch (const std::exception&) {  // The threads that did start do all of the work.
  }
  job->work();
  job->wait();
}

// Fills `target` from `source`, both of shape [batch, depth, height, width, channels]. `windows`
// holds an Axis's stride, before and after, for each of the three axes in the middle.
void pool(nb::handle source_array, nb::handle target_array, nb::handle windows_array, bool average,
          int64_t threads) {
  PyArrayObject *source = as_array(source_array), *target = as_array(target_array);
  const Indices windows(windows_array);
  if (PyArray_NDIM(source) != 5 || !have_same_rows(source, target, 4) || windows.size != 9 ||
      PyArray_DIM(source, 0) != PyArray_DIM(target, 0) || !PyArray_ISCARRAY_RO(source) ||
      !PyArray_ISCARRAY(target)) {
    throw nb::value_error("expected matching contiguous arrays of rank 5, and three windows");
  }
  if (PyArray_SIZE(target) == 0) return;
  Plan plan{kernel_of(source, average), {}, PyArray_DIM(source, 0), PyArray_DIM(source, 4),
            PyArray_BYTES(source), PyArray_BYTES(target)};
  for (int a = 0; a < 3; ++a) {
    plan.axes[a] = {PyArray_DIM(source, a + 1), PyArray_DIM(target, a + 1), windows[3 * a],
                    windows[3 * a + 1], windows[3 * a + 2]};
    require_inside(plan.axes[a]);
  }
  plan.choose_tile();
  const int64_t bytes = PyArray_NBYTES(source) + PyArray_NBYTES(target);
  if (bytes < kBytesToReleaseGil) return run(plan, 1);
  const nb::gil_scoped_release unlocked;
  run(plan, std::min(threads, bytes / kBytesPerThread));
}

}  // namespace

void bind_pool(nb::module_& module) { module.def("pool", pool); }

}  // namespace headrace
