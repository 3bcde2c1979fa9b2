// Runs one of our kernels on the host, and finds out which memory it reads and writes.
//
// tests/backends/cuda_on_host.cpp is compiled with -fsanitize=thread, so the compiler puts a call before each load and
// store. Those calls end here, in place of ThreadSanitizer.
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "machine.h"

extern "C" void launch(const char* name, const unsigned* grid, const unsigned* block, void** arguments);

namespace {

// Every allocator aligns to 256 bytes, so no two arrays share a cell.
constexpr int CELL_BITS = 8, ADDRESS_BITS = 47;
enum Use : unsigned char { UNUSED, READ, WRITTEN };

Use* uses;  // of each cell of the address space
std::vector<uintptr_t>& used_cells() {
  static auto& cells = *new std::vector<uintptr_t>;  // the hooks also run while the library is loaded and unloaded
  return cells;
}

__attribute__((noinline)) void raise_use(uintptr_t cell, Use use) {
  if (uses[cell] == UNUSED) used_cells().push_back(cell);
  uses[cell] = use;
}

void note(uintptr_t address, Use use) {
  if (uses[address >> CELL_BITS] < use) raise_use(address >> CELL_BITS, use);
}

void note_range(uintptr_t address, size_t size, Use use) {
  for (uintptr_t cell = address >> CELL_BITS; cell << CELL_BITS < address + size; ++cell) note(cell << CELL_BITS, use);
}

}  // namespace

#define HOOKS(size)                                                             \
  extern "C" void __tsan_read##size(uintptr_t address) { note(address, READ); } \
  extern "C" void __tsan_write##size(uintptr_t address) { note(address, WRITTEN); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
extern "C" void __tsan_read_range(uintptr_t address, size_t size) { note_range(address, size, READ); }
extern "C" void __tsan_write_range(uintptr_t address, size_t size) { note_range(address, size, WRITTEN); }
extern "C" void __tsan_vptr_update(void*, void*) {}

extern "C" void __tsan_init() {
  const size_t cells = size_t(1) << (ADDRESS_BITS - CELL_BITS);
  uses = static_cast<Use*>(mmap(nullptr, cells, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

// Returns whether the kernel is one of ours.
EXPORTED bool run_traced(const char* name, const unsigned* grid, const unsigned* block, void** arguments, std::vector<Access>& accesses) {
  static std::mutex one_at_a_time;  // a block's shared memory is static
  const std::scoped_lock lock(one_at_a_time);
  try {
    launch(name, grid, block, arguments);
  } catch (const std::out_of_range&) {
    return false;
  }
  std::ranges::sort(used_cells());
  for (const uintptr_t cell : used_cells()) {
    const char* const begin = reinterpret_cast<const char*>(cell << CELL_BITS);
    const bool writes = uses[cell] == WRITTEN;
    if (accesses.empty() || accesses.back().end != begin || accesses.back().writes != writes) accesses.push_back({begin, begin, writes});
    accesses.back().end += 1 << CELL_BITS;
    uses[cell] = UNUSED;
  }
  used_cells().clear();
  return true;
}
