cmake_minimum_required(VERSION 3.18)
project(fast_generation CXX)

option(FG_TESTS "Build the C++ tests" OFF)
option(FG_WERROR "Treat warnings as errors" OFF)
option(FG_SIMDE "Compile the vector kernels over SIMDe, so that any processor runs them" OFF)
set(FG_CUDA OFF CACHE STRING "ON builds the CUDA back end with nvcc; emulated, for tests")
set(FG_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")
set(FG_PADDLE_DIR "" CACHE PATH "The paddle package to build the op for; none if empty")
set(FG_PADDLE_VERSION "" CACHE STRING "That package's version")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
find_package(Threads REQUIRED)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 9)
  link_libraries(stdc++fs)  # GCC 8 keeps std::filesystem in a library of its own
endif()

# The compiler may not fuse a multiply and an add by itself: it would do so in one code path and
# not in another, and a token's result would depend on its neighbours.
set(flags -ffp-contract=off -fno-math-errno -Wall -Wextra $<$<BOOL:${FG_WERROR}>:-Werror>)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${flags}>")
if(FG_SANITIZE)
  add_compile_options(-fsanitize=${FG_SANITIZE} -fno-sanitize-recover=all -g1 -O1)
  add_link_options(-fsanitize=${FG_SANITIZE})
endif()
if(FG_SIMDE)
  add_compile_definitions(FG_SIMDE)
endif()
include_directories(${PROJECT_SOURCE_DIR})

file(GLOB sources CONFIGURE_DEPENDS api/*.cc common/*.cc cpu/*.cc engine/*.cc
  engine/speculation/*.cc search/*.cc)
add_library(core OBJECT ${sources})
set(objects $<TARGET_OBJECTS:core>)

# One copy of the kernels per instruction set: its name, its vector header, then its compiler flags.
function(add_kernels isa header)
  add_library(kernels_${isa} OBJECT cpu/kernels/table.cc)
  target_compile_definitions(kernels_${isa} PRIVATE FG_ISA=${isa} FG_VEC_HEADER="cpu/vec/${header}")
  if(FG_SIMDE)
    target_compile_options(kernels_${isa} PRIVATE -O1 -Wno-psabi)
  else()
    target_compile_options(kernels_${isa} PRIVATE ${ARGN})
  endif()
  set(objects ${objects} $<TARGET_OBJECTS:kernels_${isa}> PARENT_SCOPE)
endfunction()

add_kernels(generic generic.h)
if(FG_SIMDE OR CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 avx2.h -mavx2 -mfma -mf16c)
  # GCC before 10 has no BF16 instructions. Without them, bfloat16 weights are widened to float32.
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag(-mavx512bf16 FG_COMPILER_HAS_BF16)
  if(FG_COMPILER_HAS_BF16 OR FG_SIMDE)
    add_compile_definitions(FG_AVX512_BF16)
    set(bf16 -mavx512bf16)
  endif()
  # GCC 12's own AVX-512 header trips the two warnings.
  set(avx512 -mavx512f -mavx512bw -mfma
    -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  add_kernels(avx512 avx512.h ${avx512} -mavx512vnni ${bf16})
  add_kernels(avx512bw avx512.h ${avx512})
  target_compile_definitions(kernels_avx512bw PRIVATE FG_WITHOUT_VNNI)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  add_kernels(neon neon.h -march=armv8.2-a+dotprod)
endif()

add_library(fast_generation SHARED ${objects})
target_link_libraries(fast_generation PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# Its worker threads and fork handlers last as long as the process.
target_link_options(fast_generation PRIVATE -Wl,-z,nodelete -Wl,-Bsymbolic)
install(TARGETS fast_generation LIBRARY DESTINATION lib)
install(FILES paddle/op.cc include/fast_generation.h DESTINATION lib/src)

if(FG_PADDLE_DIR)
  add_library(paddle_op MODULE paddle/op.cc)
  set_target_properties(paddle_op PROPERTIES
    PREFIX "" OUTPUT_NAME paddle_op-${FG_PADDLE_VERSION} INSTALL_RPATH "$ORIGIN")
  target_compile_definitions(paddle_op PRIVATE PADDLE_NO_PYTHON)
  target_compile_options(paddle_op PRIVATE -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)  # in messages
  target_include_directories(paddle_op PRIVATE include)
  target_include_directories(paddle_op SYSTEM PRIVATE ${FG_PADDLE_DIR}/include)
  # With -z now, an op built for another Paddle fails at load, not in the middle of a call.
  target_link_libraries(paddle_op PRIVATE fast_generation ${CMAKE_DL_LIBS}
    -L${FG_PADDLE_DIR}/base -Wl,--no-as-needed -l:libpaddle.so -Wl,-z,now)
  install(TARGETS paddle_op LIBRARY DESTINATION lib)
endif()

if(FG_CUDA)
  include(cuda/cuda.cmake)
endif()

if(FG_TESTS)
  enable_testing()
  include(tests/tests.cmake)
endif()
