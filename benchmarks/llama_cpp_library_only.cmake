# Read at the start of each CMake project. llama-cpp-python forces the cached option on, and so
# compiles the tools' helper library, which it never loads. A plain variable wins over the cache.
set(LLAMA_BUILD_COMMON OFF)
