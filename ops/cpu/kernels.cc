#include "cpu/kernels.h"

#include <cstdlib>
#include <string>

#include "common/error.h"

namespace fg::cpu {

extern const Kernels kernels_generic, kernels_avx2, kernels_avx512;

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> tables;
#if defined(FG_SIMDE)
  tables = {&kernels_avx512, &kernels_avx2};
#elif defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f")) tables.push_back(&kernels_avx512);
    tables.push_back(&kernels_avx2);
  }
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
