// Which vector instructions the CPU's loops use. All give the same bytes.
#pragma once

namespace foraug {

// Each has all that those before it have. dali_foraug/_support/instruction_set.py mirrors this.
enum InstructionSet { PORTABLE, AVX2, AVX512 };

inline InstructionSet best_instruction_set() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vnni")) return AVX512;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2")) return AVX2;
#endif
  return PORTABLE;
}

}  // namespace foraug
