// Compiled once per instruction set, with FG_ISA as its name and FG_VEC_HEADER as its vectors.
// Nothing here may leave an out-of-line copy of a function that other files also use: the linker
// could give it to a processor that cannot run it.

#include "cpu/kernels.h"

#define FG_INLINE inline __attribute__((always_inline))
#define FG_UNROLL _Pragma("GCC unroll 16")
#define FG_QUOTE_(name) #name
#define FG_QUOTE(name) FG_QUOTE_(name)
#define FG_TABLE_(name) kernels_##name
#define FG_TABLE(name) FG_TABLE_(name)

#include FG_VEC_HEADER

#include "cpu/kernels/attention.h"
#include "cpu/kernels/product.h"
#include "cpu/kernels/rowwise.h"

namespace fg::cpu {

extern const Kernels FG_TABLE(FG_ISA) = {
    FG_QUOTE(FG_ISA),         FG_ISA::normalise,      FG_ISA::pack_rows,
    FG_ISA::multiply_columns, FG_ISA::attend,         FG_ISA::maximum,
    FG_ISA::sum_exp,          FG_ISA::subtract_twice, FG_ISA::find_above,
};

}  // namespace fg::cpu
