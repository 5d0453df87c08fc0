# The CUDA kernels and their operators, compiled for the CPU. A misaligned 16-byte access traps, as it would on a GPU.
file(GLOB kernels CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/kernels/cuda/*.cu")
set_source_files_properties(${kernels} PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "-O2;-fno-strict-aliasing;-fsanitize=alignment;-fsanitize-undefined-trap-on-error")
diptych_sources(sources . "${PROJECT_SOURCE_DIR}/src/ops/cuda")
diptych_test_program(cuda_tests "diptych;GTest::gtest_main" ${sources} ${kernels} ../support/seed.cpp)
target_include_directories(cuda_tests BEFORE PRIVATE host ..)

# The two files that need CUDA's own headers are compiled wherever there are any, though not linked.
find_program(NVCC nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
cmake_path(GET NVCC PARENT_PATH nvcc_folder)
find_path(CUDA_HEADERS cusparse.h HINTS "${nvcc_folder}/../include" "${nvcc_folder}/../targets/x86_64-linux/include")
find_path(NCCL_HEADERS nccl.h HINTS "${nvcc_folder}/../include")
if(CUDA_HEADERS AND NCCL_HEADERS)
  diptych_sources(sources "${PROJECT_SOURCE_DIR}/src/device/cuda" "${PROJECT_SOURCE_DIR}/src/dist/cuda")
  add_library(cuda_links OBJECT ${sources})
  target_include_directories(cuda_links SYSTEM PRIVATE "${CUDA_HEADERS}" "${NCCL_HEADERS}")
  target_compile_definitions(cuda_links PRIVATE USE_C10D_NCCL C10_CUDA_NO_CMAKE_CONFIGURE_FILE)
  target_link_libraries(cuda_links PRIVATE diptych_core diptych_torch)
  add_dependencies(tests cuda_links)
elseif(DEFINED ENV{CI})
  message(FATAL_ERROR "CI needs the CUDA toolkit and NCCL's header.")
endif()
