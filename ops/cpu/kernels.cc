#include "cpu/kernels.h"

#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include <cstdlib>
#include <string>

#include "common/error.h"

namespace fg::cpu {

extern const Kernels kernels_generic, kernels_avx2, kernels_avx512, kernels_neon;

#if defined(__x86_64__) && !defined(FG_SIMDE)
// The AVX-512 table, less the kernels whose extensions this processor lacks.
static Kernels usable_avx512() {
  Kernels table = kernels_avx512;
#ifdef FG_AVX512_BF16
  if (!__builtin_cpu_supports("avx512bf16")) {
    table.products[int(Precision::kBfloat16)] = table.bfloat16_widening;
  }
#endif
  if (!__builtin_cpu_supports("avx512vnni")) {
    for (const Precision precision : {Precision::kInt8, Precision::kInt4}) {
      table.products[int(precision)] = kernels_avx2.products[int(precision)];
    }
    table.byte_multiply_adds = kernels_avx2.byte_multiply_adds;
  }
  return table;
}
#endif

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> tables;
#if defined(FG_SIMDE)
  tables = {&kernels_avx512, &kernels_avx2};
#elif defined(__x86_64__)
  // Every processor with AVX2 and FMA also has F16C.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    static const Kernels avx512 = usable_avx512();
    if (__builtin_cpu_supports("avx512bw")) tables.push_back(&avx512);
    tables.push_back(&kernels_avx2);
  }
#elif defined(__aarch64__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) tables.push_back(&kernels_neon);
#endif
  tables.push_back(&kernels_generic);
  return tables;
}

const Kernels& choose_kernels() {
  const char* wanted = std::getenv("FAST_GENERATION_ISA");
  std::string names;
  for (const Kernels* table : supported_kernels()) {
    if (!wanted || !*wanted || std::string(wanted) == table->name) return *table;
    names += (names.empty() ? "" : ", ") + std::string(table->name);
  }
  refuse("FAST_GENERATION_ISA is '", wanted, "'; this processor can run ", names);
}

}  // namespace fg::cpu
