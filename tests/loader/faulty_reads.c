// Preloaded, this makes a seeded share of positioned reads fail, come short or come late, once `fault_percent` is set.
// Once `hangs` is set they never return, and no signal interrupts them, as on a hard NFS mount.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <sys/uio.h>
#include <unistd.h>

volatile int fault_percent, faults, hangs;
unsigned long long counter;

enum { SOUND, FAILS, SHORT };

static int draw(void) {
  while (hangs) sleep(1);
  unsigned long long bits = __sync_add_and_fetch(&counter, 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 31) * 0xBF58476D1CE4E5B9 >> 24;
  if (bits % 100 >= fault_percent) return SOUND;
  __sync_add_and_fetch(&faults, 1);
  const int kind = bits / 100 % 5;
  if (kind == 4) usleep(2000);
  if (kind >= 3) return SHORT;
  errno = kind == 0 ? EIO : kind == 1 ? ESTALE : ETIMEDOUT;
  return FAILS;
}

ssize_t preadv64v2(int file, const struct iovec* parts, int count, off64_t offset, int flags) {
  const int fault = draw();
  if (fault == FAILS) return -1;
  const struct iovec half = {parts->iov_base, (parts->iov_len + 1) / 2};
  ssize_t (*real)(int, const struct iovec*, int, off64_t, int) = dlsym(RTLD_NEXT, "preadv64v2");
  return fault == SHORT && half.iov_len ? real(file, &half, 1, offset, flags) : real(file, parts, count, offset, flags);
}

ssize_t preadv2(int file, const struct iovec* parts, int count, off_t offset, int flags) {
  return preadv64v2(file, parts, count, offset, flags);
}
ssize_t preadv(int file, const struct iovec* parts, int count, off_t offset) { return preadv2(file, parts, count, offset, 0); }
ssize_t pread(int file, void* out, size_t size, off_t offset) { return preadv(file, &(struct iovec){out, size}, 1, offset); }
