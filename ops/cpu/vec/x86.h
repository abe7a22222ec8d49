// The x86 intrinsics, or SIMDe's portable versions, which let any machine test these kernels.
#pragma once

#ifdef FG_SIMDE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/fma.h>
#else
#include <immintrin.h>
#endif
