// Shares numbered tasks between the caller and short-lived threads. No Python here.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

namespace headrace {

// The caller waits for the tasks and not for the threads, which on a busy machine may start long
// after the work is done. Those find no task, and never touch the caller's data.
class Job {
 public:
  using Run = std::function<void(int64_t first, int64_t end)>;

  Job(int64_t tasks, int64_t threads, const Run& run)
      : tasks_(tasks), threads_(threads), run_(run) {}

  void work() {
    std::unique_lock lock(mutex_);
    while (next_ < tasks_) {
      // Neighbouring tasks share data, so runs start long. They shrink, so that threads end
      // together.
      const int64_t first = next_, parts = 4 * threads_;
      const int64_t end = first + (tasks_ - first + parts - 1) / parts;
      next_ = end;
      std::exception_ptr failure = failure_;
      lock.unlock();
      try {
        if (!failure) run_(first, end);
      } catch (...) {
        failure = std::current_exception();
      }
      lock.lock();
      if (failure) failure_ = failure;
      if ((done_ += end - first) == tasks_) finished_.notify_one();
    }
  }

  void wait() {
    std::unique_lock lock(mutex_);
    finished_.wait(lock, [&] { return done_ == tasks_; });
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  const int64_t tasks_, threads_;
  const Run& run_;
  std::mutex mutex_;
  std::condition_variable finished_;
  int64_t next_ = 0, done_ = 0;
  std::exception_ptr failure_;
};

// Calls run(first, end) for runs that together cover the tasks.
inline void in_parallel(int64_t tasks, int64_t threads, const Job::Run& run) {
  threads = std::min(threads, tasks);
  if (threads <= 1) return run(0, tasks);
  const auto job = std::make_shared<Job>(tasks, threads, run);
  try {
    for (int64_t i = 1; i < threads; ++i) std::thread([job] { job->work(); }).detach();
  } catch (const std::exception&) {  // The threads that did start do all of the work.
  }
  job->work();
  job->wait();
}

}  // namespace headrace
