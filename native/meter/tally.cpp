// Timing the calls of a stage. It is always on, and in Python it would cost a tenth of a cheap row.
#include <atomic>
#include <chrono>
#include <utility>

#include "common/arrays.h"

namespace headrace {
namespace {

// Nanoseconds that this thread has charged to any stage so far.
thread_local int64_t charged = 0;

// It stands still for whatever is charged, so a stage's time leaves out that of its inputs.
int64_t own_clock() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::nanoseconds(now).count() - charged;
}

struct Tally {
  std::atomic<int64_t> nanoseconds{0}, rows{0};

  void add(int64_t more_nanoseconds, int64_t more_rows) {
    nanoseconds.fetch_add(more_nanoseconds, std::memory_order_relaxed);
    rows.fetch_add(more_rows, std::memory_order_relaxed);
  }

  void charge(int64_t began, int64_t more_rows) {
    const int64_t own = own_clock() - began;
    charged += own;
    add(own, more_rows);
  }
};

}  // namespace

void bind_tally(nb::module_& module) {
  module.def("own_clock", own_clock);
  module.def("swap_charged", [](int64_t value) { return std::exchange(charged, value); });
  nb::class_<Tally>(module, "Tally")
      .def(nb::init<>())
      .def("add", &Tally::add)
      .def("charge", &Tally::charge)
      .def_prop_ro("nanoseconds", [](const Tally& tally) { return tally.nanoseconds.load(); })
      .def_prop_ro("rows", [](const Tally& tally) { return tally.rows.load(); });
}

}  // namespace headrace
