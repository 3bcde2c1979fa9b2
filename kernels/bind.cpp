// Joins a table to its decoded images and lays out the scratch, for both back ends.
// Every bound that the kernels rely on is checked here.
#include <cmath>

#include "checks.h"
#include "cpu/room.h"
#include "gpu_layout.h"
#include "operations.h"

namespace foraug {
namespace {

constexpr int MAX_SIZE = 1 << 24;     // of an axis in memory
constexpr int MAX_RESIZED = 1 << 30;  // of an axis of which only a part is made
constexpr int MAX_AFFINE_SIDE = 1 << 16;  // so that a float can tell its phases apart
constexpr float MAX_SIGMA = 64.f, MAX_VALUE = 1 << 24;
constexpr int OVER_CAPACITY = -2;

// DLPack's DLTensor.
struct Tensor {
  const u8* data;
  int device_type, device_id, ndim;
  u8 type_code, type_bits;
  u16 type_lanes;
  const i64 *shape, *strides;
  u64 byte_offset;
};

bool is_sound(const Axis& axis, int decoded_size) {
  return within(axis.source_size, 1, MAX_SIZE) && within(axis.resized_size, 1, MAX_RESIZED) &&
         within(axis.first, -MAX_SIZE, MAX_RESIZED) && within(axis.count, 1, MAX_SIZE) &&
         within(axis.window_size, 1, axis.source_size) && axis.window_size == decoded_size &&
         within(axis.window_start, 0, axis.source_size - axis.window_size);
}

int taps_of(const Axis& axis) {
  const i64 reach = (4LL * greater(axis.source_size, axis.resized_size) + axis.resized_size - 1) / axis.resized_size;
  return int((lesser<i64>(reach, axis.window_size) + 3) / 4 * 4);
}

bool is_sound(const Axis* axes, const Image& image) {
  return is_sound(axes[Y], image.height) && is_sound(axes[X], image.width) && within(image.channels, 3, 4) &&
         i64(greater(axes[Y].window_size, axes[Y].count)) * greater(axes[X].window_size, axes[X].count) <= MAX_AREA &&
         i64(axes[Y].count) * taps_of(axes[Y]) <= MAX_AREA && i64(axes[X].count) * taps_of(axes[X]) <= MAX_AREA;
}

bool is_sigma(float sigma) { return sigma >= 0.f && sigma <= MAX_SIGMA; }

bool object_is_sound(const Job& job, i64 mask_words) {
  const Sample& sample = job.sample;
  if (!is_sigma(sample.feather_sigma)) return false;
  if (!has_object(sample)) return true;
  return is_sound(sample.object, job.foreground) && within(sample.patch_at[Y], -MAX_SIZE, MAX_SIZE) &&
         within(sample.patch_at[X], -MAX_SIZE, MAX_SIZE) &&
         (sample.mask_words == 0 || (sample.mask_words > sample.object[Y].source_size + 1 &&
                                     within(sample.mask_start, 0, mask_words - sample.mask_words)));
}

// The extended box whose three passes have this sigma (Gwosdek et al., 2011), as in Pillow's GaussianBlur.
Box box_of(double sigma) {
  const double variance = sigma * sigma / BOX_PASSES;
  const int radius = int((std::sqrt(12 * variance + 1) - 1) / 2), width = 2 * radius + 1;
  const double fraction = width * (radius * (radius + 1) - 3 * variance) / (6 * (variance - (radius + 1) * (radius + 1)));
  const int weight = int(WEIGHT_HALF / (width + 2 * fraction)) * 2;  // even, so that the ends share the rest exactly
  return {radius, weight, (WEIGHT_ONE - width * weight) / 2};
}

bool is_sound(const Operation& operation, int height, int width, bool may_erase) {
  const float* values = operation.values;
  for (float value : operation.values)
    if (!(std::abs(value) <= MAX_VALUE)) return false;
  switch (operation.kind) {
    case BLUR: return is_sigma(values[0]);
    case AFFINE: return greater(height, width) <= MAX_AFFINE_SIDE;
    case ERASE:
      return may_erase && within(values[0], 0, height) && within(values[2], 0, height - int(values[0])) &&
             within(values[1], 0, width) && within(values[3], 0, width - int(values[1]));
    default: return within(operation.kind, 0, KINDS - 1) && std::abs(values[0]) <= MAX_VALUE / 512;  // times a level
  }
}

// Keeps the operations that change something, as the job's stages.
bool choose_stages(Job& job, const Operation* operations, int count, bool may_erase, Stage* stages) {
  bool is_grey = false;
  for (const Operation* operation = operations; operation < operations + count; ++operation) {
    const int kind = operation->kind;
    if (kind == NOTHING) continue;
    if (!is_sound(*operation, job.sample.background[Y].count, job.sample.background[X].count, may_erase)) return false;
    if (job.erasures && kind != ERASE) return false;
    const Traits traits = traits_of(kind);
    if (traits.at_one == IDLE_AT_ONE && operation->values[0] == 1.f) continue;
    if (is_grey && (traits.on_grey == MAKES_GREY || traits.on_grey == IDLE_ON_GREY)) continue;
    is_grey = traits.on_grey == MAKES_GREY || (is_grey && traits.on_grey == KEEPS_GREY);
    stages[job.stages + job.erasures] = {*operation, kind == BLUR ? box_of(operation->values[0]) : Box{}, 0, 0};
    ++(kind == ERASE ? job.erasures : job.stages);
    if (passes_of(kind)) job.gathered_stages = job.stages;
    if (passes_of(kind) || needs_statistics(kind)) job.settled_stages = job.stages - needs_statistics(kind);
    job.mixing_stages = traits.reads == OWN_PIXEL ? job.stages : greater(job.mixing_stages, job.settled_stages);
    job.last_plane ^= passes_of(kind) % 2;
  }
  return true;
}

// What a resize needs, in Pixels.
struct Room {
  i64 source, resized_rows;
};

// The CPU takes taps in fours, and so reads some of no weight past the end.
Room room_on_cpu(const Axis* axes, int taps) {
  return {(SOURCE_ROWS + 1) * source_stride(axes[X].window_size) + taps, i64(axes[Y].window_size) * axes[X].count};
}

// A GPU takes rows and taps in fours.
Room room_on_gpu(const Axis* axes) {
  const i64 columns = source_columns(axes[X].window_size);
  return {columns > SHARED_COLUMNS ? round_up(axes[Y].window_size, 4) * columns : 0,
          i64(axes[Y].window_size + 3) * pixel_pitch(axes[X].count)};
}

void lay_out(Job& job, Stage* stages, bool on_gpu, i64& end) {
  i64 source = 0, resized_rows = 0;
  auto add_resize = [&](const Axis* axes, Filter* filters) {
    for (int a = Y; a <= X; ++a) {
      filters[a].taps = taps_of(axes[a]);
      filters[a].spans = take(end, axes[a].count * sizeof(Span));
      filters[a].weights = take(end, i64(axes[a].count) * filters[a].taps * sizeof(short));
    }
    const Room room = on_gpu ? room_on_gpu(axes) : room_on_cpu(axes, filters[X].taps);
    source = greater(source, room.source);
    resized_rows = greater(resized_rows, room.resized_rows);
  };
  const Sample& sample = job.sample;
  add_resize(sample.background, job.background_filter);
  if (has_object(sample)) add_resize(sample.object, job.object_filter);
  for (Stage* stage = stages; stage < stages + job.stages; ++stage)
    if (needs_statistics(stage->operation.kind)) stage->statistics = take(end, sizeof(Statistics));
  const i64 height = sample.object[Y].count, width = sample.object[X].count;
  const i64 image_bytes = i64(sample.background[Y].count) * sample.background[X].count * sizeof(Pixel);
  const i64 spare_bytes = job.gathered_stages ? image_bytes : 0, rows_bytes = resized_rows * sizeof(Pixel);
  if (!on_gpu) {
    job.patch = take(end, height * width * sizeof(Pixel));
    for (i64& plane : job.alpha) plane = take(end, height * width);
    job.image[0] = take(end, image_bytes);
    job.image[1] = take(end, spare_bytes);
    job.resized_rows = take(end, rows_bytes);
    job.source = take(end, source * sizeof(Pixel));
    return;
  }
  // A GPU ends each kernel before it starts the next, so planes share bytes unless some kernel needs both kept.
  // `feather` runs between the two resizes, and `run_stages` after them.
  const i64 alpha_bytes = i64(alpha_pitch(height)) * alpha_pitch(width);
  job.resized_rows = job.alpha[1] = job.image[1] = take(end, greater(rows_bytes, greater(alpha_bytes, spare_bytes)));
  job.patch = take(end, height * pixel_pitch(width) * sizeof(Pixel));
  job.alpha[0] = take(end, alpha_bytes);
  job.source = take(end, source * sizeof(Pixel));
  // `make_image` writes over those three, or only over the last if it has yet to paste.
  i64 image_end = sample.paste_last ? job.source : job.patch;
  job.image[0] = take(image_end, image_bytes);
  end = greater(end, image_end);
}

}  // namespace

// Walks a Python list of DLPack capsules with the two functions of Python's C API that the caller passes.
// Returns the first that is not a uint8 HWC image, or -1.
extern "C" int foraug_describe(void* list, int count, void* (*item_of)(void*, long),
                               void* (*pointer_of)(void*, const char*), Image* images) {
  for (int i = 0; i < count; ++i) {
    const void* pointer = pointer_of(item_of(list, i), "dltensor");
    if (!pointer) return i;
    const Tensor& tensor = *static_cast<const Tensor*>(pointer);
    if (tensor.ndim != 3 || tensor.type_code != 1 || tensor.type_bits != 8) return i;
    const i64* shape = tensor.shape;
    const i64 packed[] = {shape[1] * shape[2], shape[2], 1};
    const i64* strides = tensor.strides ? tensor.strides : packed;
    images[i] = {tensor.data + tensor.byte_offset, strides[0], strides[1], strides[2],
                 int(shape[0]), int(shape[1]), int(shape[2]), tensor.device_id};
  }
  return -1;
}

// Returns -1, or OVER_CAPACITY where the output has room for too few pixels, or else names the first sample that is
// unsound or does not fit its images: 2 × its index, plus 1 if the fault lies with the foreground.
// With `one_at_a_time` all jobs start at offset 0, for a thread that reuses its scratch.
extern "C" int foraug_bind(const Sample* table, const Image* backgrounds, const Image* foregrounds,
                           const Operation* operations, int count, int operations_each, i64 mask_words, i64 capacity,
                           int may_erase, int one_at_a_time, Job* jobs, Stage* stages, i64* scratch_bytes) {
  i64 pixels = *scratch_bytes = 0;
  for (int i = 0; i < count; ++i) {
    Job& job = jobs[i] = {};
    job.sample = table[i];
    job.background = backgrounds[i];
    job.foreground = foregrounds[i];
    job.first_stage = i * operations_each;
    Stage* own_stages = stages + job.first_stage;
    if (!is_sound(job.sample.background, job.background)) return 2 * i;
    if (!choose_stages(job, operations + job.first_stage, operations_each, may_erase, own_stages)) return 2 * i;
    if (!object_is_sound(job, mask_words)) return 2 * i + 1;
    if (!has_object(job.sample))
      for (int a = Y; a <= X; ++a) job.sample.object[a].count = job.sample.patch_at[a] = 0;
    job.feather = box_of(job.sample.feather_sigma);
    i64 end = one_at_a_time ? 0 : *scratch_bytes;
    lay_out(job, own_stages, !one_at_a_time, end);
    *scratch_bytes = greater(*scratch_bytes, end);
    job.index = i, job.first_pixel = pixels;
    pixels += i64(job.sample.background[Y].count) * job.sample.background[X].count;
  }
  return pixels <= capacity ? -1 : OVER_CAPACITY;
}

extern "C" int foraug_job_size() { return sizeof(Job); }
extern "C" int foraug_stage_size() { return sizeof(Stage); }

}  // namespace foraug
