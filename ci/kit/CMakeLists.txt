# The kit's build of llama.cpp: upstream's own, with llama-simple and a cheap way to a second variant.
cmake_minimum_required(VERSION 3.24)
project(kit C CXX)

set(BUILD_SHARED_LIBS ON)
# A copy of `bin` must load its own libraries, and not those that are rebuilt here.
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_subdirectory(source)

# libllama computes nothing itself, and the minutes are rented.
target_compile_options(llama PRIVATE -O0)
add_executable(llama-simple source/examples/simple/simple.cpp)
target_link_libraries(llama-simple PRIVATE llama)
# The driver may lie where only the loader looks.
target_link_options(llama-simple PRIVATE LINKER:--allow-shlib-undefined)

# Upstream's GGML_CUDA_FORCE_CUBLAS changes every unit's command line, though only two read it.
option(FORCE_CUBLAS "Define GGML_CUDA_FORCE_CUBLAS in the files that read it" OFF)
if(GGML_CUDA)
  set(backend ggml-cuda)
  set(readers ggml-cuda.cu mmq.cu)
else()
  # A rehearsal recompiles two files as well. The definition means nothing to them.
  set(backend ggml-cpu)
  set(readers ggml-cpu.cpp traits.cpp)
endif()
if(FORCE_CUBLAS)
  list(TRANSFORM readers PREPEND ${CMAKE_SOURCE_DIR}/source/ggml/src/${backend}/)
  set_property(SOURCE ${readers} TARGET_DIRECTORY ${backend} APPEND PROPERTY COMPILE_DEFINITIONS GGML_CUDA_FORCE_CUBLAS)
endif()
