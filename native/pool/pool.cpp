// Max and average pooling: the checks that keep the kernel in bounds.
#include "common/arrays.h"
#include "common/parallel.h"
#include "pool/pool_tiles.h"

namespace headrace {
namespace {

using namespace pooling;

constexpr int64_t kBytesPerThread = 1 << 20;       // Less is done before a thread has started.
constexpr int64_t kBytesToReleaseGil = 256 << 10;  // Getting it back can take 5 ms.
constexpr int64_t kLongest = int64_t(1) << 60;     // Sums of a few lengths cannot overflow.

Kernel kernel_of(PyArrayObject* array, bool average) {
  const bool is_signed = PyArray_ISSIGNED(array);
  if (PyArray_TYPE(array) == NPY_FLOAT) return kernel_for<float>(average);
  if (PyArray_TYPE(array) == NPY_DOUBLE) return kernel_for<double>(average);
  switch (PyArray_ISINTEGER(array) ? PyArray_ITEMSIZE(array) : 0) {
    case 1:
      return is_signed ? kernel_for<int8_t>(average) : kernel_for<uint8_t>(average);
    case 2:
      return is_signed ? kernel_for<int16_t>(average) : kernel_for<uint16_t>(average);
    case 4:
      return is_signed ? kernel_for<int32_t>(average) : kernel_for<uint32_t>(average);
    case 8:
      return is_signed ? kernel_for<int64_t>(average) : kernel_for<uint64_t>(average);
    default:
      throw nb::type_error("expected float32, float64 or integers");
  }
}

void require_inside(const Axis& axis) {
  const auto within = [](int64_t n, int64_t least) { return least <= n && n <= kLongest; };
  const bool inside = within(axis.size, 1) && within(axis.stride, 1) && within(axis.before, 0) &&
                      within(axis.after, 1) &&
                      axis.outputs - 1 <= (axis.size + axis.before - 1) / axis.stride;
  if (!inside) throw nb::index_error("a window is out of range");
}

void run(const Plan& plan, int64_t threads) {
  in_parallel(plan.tiles(), threads, [&](int64_t first, int64_t end) {
    Worker worker(plan);
    for (int64_t tile = first; tile < end; ++tile) worker.pool_tile(tile);
  });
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
  Plan plan{kernel_of(source, average), {},
            PyArray_DIM(source, 0),     PyArray_DIM(source, 4),
            PyArray_BYTES(source),      PyArray_BYTES(target)};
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
