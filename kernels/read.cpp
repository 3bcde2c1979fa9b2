// Reads byte ranges of a pack's shards, each checked against its checksum, and rows of its index.
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <climits>
#include <cstdint>
#include <string>

#include "adler32.h"
#include "checks.h"
#include "parallel.h"

namespace foraug {

// A count of files that stay open, with its limit.
struct Allowance {
  std::atomic<int> taken{0};

  bool take(int limit) {
    if (++taken <= limit) return true;
    --taken;
    return false;
  }
};

// Keeps shards open while its own allowance and the process's last, and opens the others for each read.
struct Shards {
  std::vector<std::string> paths;
  std::vector<std::atomic<int>> descriptors;
  int own_limit, process_limit;
  InstructionSet instructions;
  Allowance own;
};

namespace {

Allowance of_process;

// A copy that points into the memory at `base`, from which the range's own places count.
Range placed(Range range, uintptr_t base) {
  for (u8** place : {&range.head, &range.tail}) *place = reinterpret_cast<u8*>(base + reinterpret_cast<uintptr_t>(*place));
  return range;
}

bool matches_checksum(const Shards& shards, const Range& range) {
  const u32 of_head = adler32(1, range.head, range.head_size, shards.instructions);
  return adler32(of_head, range.tail, range.tail_size, shards.instructions) == range.checksum;
}

// The headers of an old glibc, such as 2.17 in conda's compilers, lack this call even where the kernel has it.
ssize_t read_without_waiting(int descriptor, const iovec* parts, int count, off_t offset) {
#if defined(RWF_NOWAIT)
  return preadv2(descriptor, parts, count, offset, RWF_NOWAIT);
#elif defined(__x86_64__)
  constexpr long PREADV2 = 327, OFFSET_HIGH_BITS = 0, NO_WAIT = 8;
  return syscall(PREADV2, long(descriptor), parts, long(count), offset, OFFSET_HIGH_BITS, NO_WAIT);
#else
  return -1;  // as for a range that is not cached
#endif
}

// Succeeds only for a range that is whole in the page cache, and so never waits for storage.
bool read_if_cached(const Shards& shards, const Range& range) {
  if (range.head_size == 0) return true;
  const int descriptor = range.shard < shards.paths.size() ? shards.descriptors[range.shard].load() : -1;
  const iovec parts[] = {{range.head, range.head_size}, {range.tail, range.tail_size}};
  const int count = range.tail_size ? 2 : 1;  // the kernel has a shorter way for one
  return descriptor >= 0 &&
         read_without_waiting(descriptor, parts, count, range.offset) == i64(range.head_size) + range.tail_size &&
         matches_checksum(shards, range);
}

int read_from(const Shards& shards, int descriptor, const Range& range) {
  // No file is that long. The kernel would say EINVAL, which passes for a fault of the storage and is retried.
  if (range.offset >> 62) return CUT_SHORT;
  for (u64 done = 0, size = u64(range.head_size) + range.tail_size; done < size;) {
    const u64 in_head = lesser<u64>(done, range.head_size), in_tail = done - in_head;
    const iovec parts[] = {{range.head + in_head, range.head_size - in_head},
                           {range.tail + in_tail, range.tail_size - in_tail}};
    const ssize_t got = preadv(descriptor, parts, 2, range.offset + done);
    if (got == 0) return CUT_SHORT;
    if (got > 0) done += got;
    else if (errno != EINTR) return errno;
  }
  return matches_checksum(shards, range) ? 0 : WRONG_CHECKSUM;
}

bool keep_open(Shards& shards, std::atomic<int>& place, int descriptor) {
  if (!shards.own.take(shards.own_limit)) return false;
  if (of_process.take(shards.process_limit)) {
    int none = -1;
    if (place.compare_exchange_strong(none, descriptor)) return true;
    --of_process.taken;
  }
  --shards.own.taken;
  return false;
}

int read_range(Shards& shards, const Range& range, bool reopen) {
  if (range.shard >= shards.paths.size()) return ENOENT;
  std::atomic<int>& kept = shards.descriptors[range.shard];
  if (kept >= 0 && !reopen) return read_from(shards, kept, range);
  const int descriptor = open(shards.paths[range.shard].c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return errno;
  posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM);  // what follows a range is some other batch's
  const int status = read_from(shards, descriptor, range);
  // A stale descriptor is replaced where it stands, since other threads may be using its number.
  if (reopen && kept >= 0) dup3(descriptor, kept, O_CLOEXEC);
  if (!keep_open(shards, kept, descriptor)) close(descriptor);
  return status;
}

// Python looks at the statuses meanwhile, to name a shard that does not answer.
void set_status(Range& range, int status) { __atomic_store_n(&range.status, status, __ATOMIC_RELAXED); }

}  // namespace

extern "C" Shards* foraug_open_shards(const char* const* paths, int count, int own_limit, int process_limit,
                                      InstructionSet instructions) {
  Shards* shards = new Shards{{paths, paths + count}, std::vector<std::atomic<int>>(count), own_limit, process_limit,
                              instructions, {}};
  for (std::atomic<int>& descriptor : shards->descriptors) descriptor = -1;
  return shards;
}

extern "C" void foraug_close_shards(Shards* shards) {
  for (int descriptor : shards->descriptors)
    if (descriptor >= 0) close(descriptor);
  of_process.taken -= shards->own.taken;
  delete shards;
}

// Returns how many ranges failed. A retry takes only those, one at a time and each from a reopened file.
extern "C" int foraug_read(Shards* shards, Range* ranges, int count, uintptr_t base, int is_retry) {
  constexpr int MAX_THREADS = 16, READS_PER_THREAD = 16;
  std::vector<Range*> left;
  for (Range* range = ranges; range < ranges + count; ++range) {
    if (is_retry) {
      if (range->status) left.push_back(range);
      continue;
    }
    set_status(*range, UNDER_WAY);
    if (!read_if_cached(*shards, placed(*range, base))) left.push_back(range);
    set_status(*range, 0);
  }
  // Threads are for waiting on storage side by side. Waking them costs more than it saves on what is cached.
  const int threads = is_retry ? 1 : lesser<int>(left.size() / READS_PER_THREAD + 1, MAX_THREADS);
  // Storage that is down may take long to refuse each read. Then the rest share that fault without being tried.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  std::atomic<int> slow_fault{0};
  parallel_for(left.size(), threads, [&](int i, int) {
    set_status(*left[i], UNDER_WAY);
    const int status = slow_fault ? slow_fault.load() : read_range(*shards, placed(*left[i], base), is_retry);
    set_status(*left[i], status);
    if (status > 0 && std::chrono::steady_clock::now() > deadline) slow_fault = status;
  });
  return std::count_if(left.begin(), left.end(), [](const Range* range) { return range->status != 0; });
}

// As foraug_gather, from a file's mapping, with two system calls for dozens of offsets. The bytes go through a pipe,
// because the kernel answers a page that cannot be read with an error, where our own copy would get a SIGBUS.
// Returns how many offsets it has read.
extern "C" i64 foraug_gather_mapped(u8* mapping, i64 mapped_bytes, const i64* offsets, i64 count, i64 size, u8* out) {
  constexpr i64 MOST_PIECES = 64;
  int ends[2];
  if (size < 1 || size > PIPE_BUF || pipe2(ends, O_CLOEXEC | O_NONBLOCK)) return 0;
  i64 done = 0;
  while (const i64 wanted = std::min({count - done, PIPE_BUF / size, MOST_PIECES})) {  // what any pipe holds
    iovec pieces[MOST_PIECES];
    i64 found = 0;
    for (; found < wanted && within(offsets[done + found], 0, mapped_bytes - size); ++found) {
      pieces[found] = {mapping + offsets[done + found], size_t(size)};
      __builtin_prefetch(pieces[found].iov_base);  // which never faults
    }
    if (writev(ends[1], pieces, found) != wanted * size || read(ends[0], out + done * size, wanted * size) != wanted * size) break;
    done += wanted;
  }
  for (int end : ends) close(end);
  return done;
}

// Reads `size` bytes from each offset, end to end into `out`. Returns a status as a Range's.
// It starts at offset number `*next` and leaves that at the first one unread, so that a retry need not start over.
extern "C" int foraug_gather(int descriptor, const i64* offsets, i64 count, i64 size, u8* out, i64* next) {
  for (i64 first = *next, end; first < count; *next = first = end) {
    for (end = first + 1; end < count && offsets[end] == offsets[end - 1] + size;) ++end;  // neighbours take one read
    for (i64 done = 0, wanted = (end - first) * size; done < wanted;) {
      const ssize_t got = pread(descriptor, out + first * size + done, wanted - done, offsets[first] + done);
      if (got == 0) return CUT_SHORT;
      if (got > 0) done += got;
      else if (errno != EINTR) return errno;
    }
  }
  return 0;
}

}  // namespace foraug
