// Shares a loop's items among threads.
#pragma once
#include <semaphore.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <system_error>
#include <thread>
#include <vector>

namespace foraug {

// The threads that help one calling thread, and end with it. Linux often starts a new thread on its parent's core, where
// it waits for milliseconds, but wakes a sleeping one on an idle core.
class Helpers {
 public:
  static Helpers& of_this_thread() {
    thread_local std::unique_ptr<Helpers, void (*)(Helpers*)> own(nullptr, [](Helpers* helpers) {
      if (helpers->process == getpid()) delete helpers;  // a forked child has none of the threads to join
    });
    if (!own || own->process != getpid()) own.reset(new Helpers);
    return *own;
  }

  // Calls work(0) here, and up to work(count) on the helpers that wake before that returns.
  void run(int count, const std::function<void(int)>& work) {
    try {
      while (int(threads.size()) < count) threads.emplace_back([this] { serve(); });
    } catch (const std::system_error&) {
      // At the process's thread limit, those that did start do the work.
    }
    current = &work, joined = 0;
    for (int i = 0; i < count; ++i) sem_post(&calls);
    work(0);
    while (count > 0 && sem_trywait(&calls) == 0) --count;
    while (count-- > 0) take(finishes);
  }

  ~Helpers() {
    current = nullptr;
    for (std::size_t i = 0; i < threads.size(); ++i) sem_post(&calls);
    for (std::thread& thread : threads) thread.join();
  }

 private:
  const pid_t process = getpid();
  sem_t calls, finishes;  // std::condition_variable would need a newer libstdc++ than many conda environments have
  std::vector<std::thread> threads;
  const std::function<void(int)>* current = nullptr;
  std::atomic<int> joined{0};

  Helpers() { sem_init(&calls, 0, 0), sem_init(&finishes, 0, 0); }

  static void take(sem_t& semaphore) {
    while (sem_wait(&semaphore)) continue;  // a signal has interrupted it
  }

  void serve() {
    for (take(calls); current; take(calls)) (*current)(++joined), sem_post(&finishes);
  }
};

// Calls work(item, thread) for each item.
template <class Work>
void parallel_for(int count, int threads, Work work) {
  std::atomic<int> next{0};
  Helpers::of_this_thread().run(std::min(threads, count) - 1, [&](int thread) {
    for (int item; (item = next++) < count;) work(item, thread);
  });
}

}  // namespace foraug
