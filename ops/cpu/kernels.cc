#include "cpu/kernels.h"

#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include <cstdlib>
#include <string>

#include "common/error.h"

namespace fg::cpu {

extern const Kernels kernels_generic, kernels_avx2, kernels_avx512, kernels_neon;

#if defined(__x86_64__) || defined(FG_SIMDE)
extern const ByteKernels kernels_avx512bw;

static Kernels without_vnni(Kernels table, const char* name) {
  table.name = name;
  table.products[int(Precision::kInt8)] = kernels_avx512bw.int8;
  table.products[int(Precision::kInt4)] = kernels_avx512bw.int4;
  table.coarse_int8 = kernels_avx512bw.coarse_int8;
  table.coarse_int4 = kernels_avx512bw.coarse_int4;
  table.attention[int(Precision::kInt8)] = kernels_avx512bw.attention;
  table.byte_multiply_adds = kernels_avx512bw.multiply_adds;
  return table;
}
#endif

#if defined(__x86_64__) && !defined(FG_SIMDE)
// The AVX-512 table, less the kernels whose extensions this processor lacks.
static Kernels usable_avx512() {
  Kernels table = kernels_avx512;
#ifdef FG_AVX512_BF16
  if (!__builtin_cpu_supports("avx512bf16")) {
    table.products[int(Precision::kBfloat16)] = table.bfloat16_widening;
  }
#endif
  return __builtin_cpu_supports("avx512vnni") ? table : without_vnni(table, table.name);
}
#endif

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> tables;
#if defined(FG_SIMDE)
  static const Kernels older = without_vnni(kernels_avx512, "avx512bw");
  tables = {&kernels_avx512, &older, &kernels_avx2};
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
