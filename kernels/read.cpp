// Reads byte ranges of a pack's shards, and checks each against its checksum.
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <string>

#include "adler32.h"
#include "parallel.h"

namespace foraug {

// Keeps up to `spare` shards open, and opens the others for each read.
struct Shards {
  std::vector<std::string> paths;
  std::vector<std::atomic<int>> descriptors;
  std::atomic<i64> spare;
};

namespace {

bool matches_checksum(const Range& range) {
  return adler32(adler32(1, range.head, range.head_size), range.tail, range.tail_size) == range.checksum;
}

// Succeeds only for a range that is whole in the page cache, and so never waits for storage.
bool read_if_cached(const Shards& shards, const Range& range) {
  if (range.head_size == 0) return true;
  const int descriptor = range.shard < shards.paths.size() ? shards.descriptors[range.shard].load() : -1;
  const iovec parts[] = {{range.head, range.head_size}, {range.tail, range.tail_size}};
  return descriptor >= 0 && preadv2(descriptor, parts, 2, range.offset, RWF_NOWAIT) == i64(range.head_size) + range.tail_size &&
         matches_checksum(range);
}

int read_from(int descriptor, const Range& range) {
  for (u64 done = 0, size = u64(range.head_size) + range.tail_size; done < size;) {
    const u64 in_head = lesser<u64>(done, range.head_size), in_tail = done - in_head;
    const iovec parts[] = {{range.head + in_head, range.head_size - in_head},
                           {range.tail + in_tail, range.tail_size - in_tail}};
    const ssize_t got = preadv(descriptor, parts, 2, range.offset + done);
    if (got == 0) return CUT_SHORT;
    if (got > 0) done += got;
    else if (errno != EINTR) return errno;
  }
  return matches_checksum(range) ? 0 : WRONG_CHECKSUM;
}

int read_range(Shards& shards, const Range& range) {
  if (range.shard >= shards.paths.size()) return ENOENT;
  std::atomic<int>& kept = shards.descriptors[range.shard];
  if (kept >= 0) return read_from(kept, range);
  const int descriptor = open(shards.paths[range.shard].c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return errno;
  posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM);  // what follows a range is some other batch's
  const int status = read_from(descriptor, range);
  int none = -1;
  if (--shards.spare < 0 || !kept.compare_exchange_strong(none, descriptor)) {
    ++shards.spare;
    close(descriptor);
  }
  return status;
}

}  // namespace

extern "C" Shards* foraug_open_shards(const char* const* paths, int count, int keep_open) {
  Shards* shards = new Shards{{paths, paths + count}, std::vector<std::atomic<int>>(count), {keep_open}};
  for (std::atomic<int>& descriptor : shards->descriptors) descriptor = -1;
  return shards;
}

extern "C" void foraug_close_shards(Shards* shards) {
  for (int descriptor : shards->descriptors)
    if (descriptor >= 0) close(descriptor);
  delete shards;
}

// Threads are for waiting on storage side by side. Starting them costs more than it saves on what is cached.
extern "C" void foraug_read(Shards* shards, Range* ranges, int count) {
  constexpr int MAX_THREADS = 16, READS_PER_THREAD = 16;
  std::vector<Range*> uncached;
  for (Range* range = ranges; range < ranges + count; ++range) {
    range->status = 0;
    if (!read_if_cached(*shards, *range)) uncached.push_back(range);
  }
  const int threads = lesser<int>(uncached.size() / READS_PER_THREAD + 1, MAX_THREADS);
  parallel_for(uncached.size(), threads, [&](int i, int) { uncached[i]->status = read_range(*shards, *uncached[i]); });
}

}  // namespace foraug
