#pragma once
#include <atomic>
#include <system_error>
#include <thread>
#include <vector>

namespace foraug {

// Calls work(item, thread) for each item. The threads live for one call, which leaves nothing to shut down or to fork.
template <class Work>
void parallel_for(int count, int threads, Work work) {
  std::atomic<int> next{0};
  auto drain = [&](int thread) {
    for (int item; (item = next++) < count;) work(item, thread);
  };
  std::vector<std::thread> others;
  try {
    for (int thread = 1; thread < threads && thread < count; ++thread) others.emplace_back(drain, thread);
  } catch (const std::system_error&) {
    // At the process's thread limit, those that did start do the work.
  }
  drain(0);
  for (std::thread& other : others) other.join();
}

}  // namespace foraug
