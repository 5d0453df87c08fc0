# Settles DIPTYCH_CUDA, and if it is on, enables the language and defines the target `diptych_torch_cuda`.
if(DIPTYCH_CUDA AND NOT EXISTS "${TORCH_LIBRARY_DIR}/libtorch_cuda.so")
  if(NOT DIPTYCH_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "The LibTorch in ${TORCH_ROOT} has no CUDA. `pip install torch` gives one that has.")
  endif()
  set(DIPTYCH_CUDA OFF)
endif()
if(DIPTYCH_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
endif()
if(DIPTYCH_CUDA AND NOT CMAKE_CUDA_COMPILER)
  if(NOT DIPTYCH_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "nvcc was not found. Put it on PATH, or set CUDA_HOME.")
  endif()
  message(WARNING "nvcc was not found, so on a GPU the operators will take their plain forms.")
  set(DIPTYCH_CUDA OFF)
endif()
if(NOT DIPTYCH_CUDA)
  return()
endif()

if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # Newer GPUs compile the second's PTX when it is loaded.
endif()
set(CMAKE_CUDA_STANDARD 17)
enable_language(CUDA)

# NCCL's structures change between versions, so the header must be that of the library that LibTorch loads.
find_path(NCCL_INCLUDE_DIR nccl.h PATHS "${TORCH_ROOT}/../nvidia/nccl/include" NO_DEFAULT_PATH)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} REQUIRED)

# LibTorch's headers include those of cuBLAS, cuSOLVER and cuSPARSE. A slim toolkit has none, but the wheel brings them.
file(GLOB wheel_headers "${TORCH_ROOT}/../nvidia/*/include")
set(header_folders "${NCCL_INCLUDE_DIR}" ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${wheel_headers})
foreach(header cublas_v2.h cusolverDn.h cusparse.h)
  find_file(CUDA_HEADER_${header} ${header} HINTS ${header_folders} REQUIRED NO_CACHE)
endforeach()

add_library(diptych_torch_cuda INTERFACE IMPORTED)
target_include_directories(diptych_torch_cuda INTERFACE ${header_folders})
target_compile_definitions(diptych_torch_cuda INTERFACE USE_C10D_NCCL)
target_link_libraries(diptych_torch_cuda INTERFACE
  "${TORCH_LIBRARY_DIR}/libtorch_cuda.so" "${TORCH_LIBRARY_DIR}/libc10_cuda.so")
