find_package(GTest REQUIRED)
find_package(JPEG REQUIRED)

function(diptych_test_program name library)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE .)
  target_compile_options(${name} PRIVATE -O0)  # Compiles twice as fast; the work is in the library.
  target_link_libraries(${name} PRIVATE ${library})
  add_dependencies(tests ${name})
endfunction()

add_custom_target(tests)

diptych_sources(core_test_sources base io text image formats kernels data bench http report)
diptych_test_program(core_tests "diptych_core;GTest::gtest_main;JPEG::JPEG" ${core_test_sources} support/files.cpp
  fuzz/parsers.cpp fuzz/parsers_test.cpp)
diptych_unite(core_tests)
# GCC takes a united source for a header, where a fixture in an anonymous namespace would be a mistake.
set(united_fixtures "$<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>")
target_compile_options(core_tests PRIVATE ${united_fixtures})
# Only one source knows the path, so that checkouts in different folders share the other objects.
set_source_files_properties(support/files.cpp PROPERTIES
  COMPILE_DEFINITIONS DIPTYCH_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

if(DIPTYCH_FUZZ)
  add_executable(fuzzer fuzz/main.cpp fuzz/parsers.cpp)
  target_include_directories(fuzzer PRIVATE .)
  target_link_libraries(fuzzer PRIVATE diptych_core -fsanitize=fuzzer)
endif()

if(DIPTYCH_WITH_TORCH)
  diptych_sources(torch_test_sources device ops nn dist models optim losses eval train serve)
  diptych_test_program(torch_tests "diptych;GTest::gtest_main" ${torch_test_sources} support/seed.cpp)
  diptych_unite(torch_tests)
  target_compile_options(torch_tests PRIVATE ${united_fixtures})
  diptych_test_program(probe diptych program/probe.cpp)
  add_subdirectory(npu)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    add_subdirectory(amx)
  endif()
  if(NOT DIPTYCH_CUDA)
    add_subdirectory(cuda)
  endif()
endif()
