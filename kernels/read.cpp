// Reads byte ranges of a pack's shards on several threads, and checks each against its checksum.
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <string>

#include "maths.h"
#include "parallel.h"

namespace foraug {

// Keeps up to `spare` shards open, and opens the others for each read.
struct Shards {
  std::vector<std::string> paths;
  std::vector<std::atomic<int>> descriptors;
  std::atomic<i64> spare;
};

namespace {

// Adler-32, in lanes that the compiler vectorises.
u32 adler32(u32 checksum, const u8* data, u64 size) {
  constexpr u64 MODULUS = 65521, LANES = 32, MAX_STEPS = 4096;
  u64 low = checksum & 0xffff, high = checksum >> 16;
  while (const u64 steps = lesser(size / LANES, MAX_STEPS)) {
    u32 sums[LANES] = {}, sums_of_sums[LANES] = {};
    for (u64 step = 0; step < steps; ++step, data += LANES)
      for (u64 lane = 0; lane < LANES; ++lane) sums_of_sums[lane] += sums[lane] += data[lane];
    high += low * steps * LANES;
    for (u64 lane = 0; lane < LANES; ++lane) {
      low += sums[lane];
      high += LANES * sums_of_sums[lane] - lane * sums[lane];
    }
    low %= MODULUS;
    high %= MODULUS;
    size -= steps * LANES;
  }
  while (size--) high += low += *data++;
  return u32(high % MODULUS << 16 | low % MODULUS);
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
  const u32 checksum = adler32(adler32(1, range.head, range.head_size), range.tail, range.tail_size);
  return checksum == range.checksum ? 0 : WRONG_CHECKSUM;
}

int read_range(Shards& shards, const Range& range) {
  if (range.head_size == 0) return 0;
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

extern "C" void foraug_read(Shards* shards, Range* ranges, int count, int threads) {
  parallel_for(count, threads, [&](int i, int) { ranges[i].status = read_range(*shards, ranges[i]); });
}

}  // namespace foraug
