include(../cmake/embed_resources.cmake)

function(diptych_sources variable)
  list(TRANSFORM ARGN APPEND "/*.cpp")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# Compiles the sources of each folder as one, since most of a source's time goes on the templates of its headers.
# A source that includes itself once for each of Highway's instruction sets stays apart.
function(diptych_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    file(STRINGS "${source}" includes_itself REGEX "hwy/foreach_target")
    if(NOT includes_itself)
      cmake_path(RELATIVE_PATH source OUTPUT_VARIABLE folder)
      cmake_path(GET folder PARENT_PATH folder)
      string(REPLACE / _ folder "${folder}")
      set_property(SOURCE "${source}" PROPERTY UNITY_GROUP "${folder}")
    endif()
  endforeach()
endfunction()

# ---- The parts that do not use LibTorch ----
set(THREADS_PREFER_PTHREAD_FLAG ON)  # A later package sets it, and a second configuration would then rebuild everything.
find_package(Threads REQUIRED)
include(../cmake/libraries.cmake)

diptych_sources(core_sources base io text image formats kernels data bench http report)
add_library(diptych_core STATIC ${core_sources})
diptych_unite(diptych_core)
# The headers of Boost.Beast and of Arrow take half a minute each.
set_property(SOURCE http/server.cpp formats/parquet.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
file(GLOB resources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/resources/*")
diptych_embed_resources(diptych_core ${resources})
target_include_directories(diptych_core PUBLIC .)
target_compile_definitions(diptych_core PUBLIC DIPTYCH_VERSION="${PROJECT_VERSION}")
if(hwy_VERSION VERSION_GREATER_EQUAL 1.3)
  # These add compile time, and help no processor that has AVX2. Older versions do not know all the names.
  target_compile_definitions(diptych_core PUBLIC
    "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2)")
endif()
target_link_libraries(diptych_core
  PUBLIC Threads::Threads nlohmann_json::nlohmann_json hwy::hwy
  PRIVATE CURL::libcurl GIF::GIF JPEG::JPEG LibArchive::LibArchive OpenSSL::Crypto PNG::PNG TIFF::TIFF ZLIB::ZLIB
          ${PCRE2_LIBRARY} ${SENTENCEPIECE_LIBRARY} ${UTF8PROC_LIBRARY} ${WEBP_DEMUX_LIBRARY}
          ${WEBP_LIBRARY} ${YAML_LIBRARY})
if(ICONV_LIBRARY)
  target_link_libraries(diptych_core PRIVATE ${ICONV_LIBRARY})
endif()
diptych_link_if_found(diptych_core AVIF image/codecs/avif.cpp "refuse AVIF images" avif/avif.h avif)
diptych_link_if_found(diptych_core HEIF image/codecs/heic.cpp "refuse HEIC images" libheif/heif.h heif)
diptych_link_if_found(diptych_core PARQUET formats/parquet.cpp "refuse Parquet" parquet/arrow/reader.h parquet arrow)

if(NOT DIPTYCH_WITH_TORCH)
  return()
endif()

# ---- The library. An object library, because nothing refers to the files that register operators. ----
# at::parallel_for is inline OpenMP, which must run on the same library as LibTorch's. PyTorch's wheel brings its own.
find_library(OpenMP_gomp_LIBRARY libgomp.so.1 PATHS "${TORCH_LIBRARY_DIR}" NO_DEFAULT_PATH)
find_package(OpenMP REQUIRED COMPONENTS CXX)

diptych_sources(library_sources device ops dist nn models pretrained onnx optim losses parallel eval train api serve)
list(FILTER library_sources EXCLUDE REGEX "/src/(device|dist|ops)/cuda/[^/]*$")
add_library(diptych OBJECT ${library_sources})
diptych_unite(diptych)
target_include_directories(diptych PUBLIC ../include)
# Refuses the headers that declare every operator at once, which take several times as long to compile.
target_compile_definitions(diptych PRIVATE TORCH_ASSERT_ONLY_METHOD_OPERATORS)
target_precompile_headers(diptych PRIVATE <ATen/core/Tensor.h> <nlohmann/json.hpp> <filesystem>)
target_link_libraries(diptych PUBLIC diptych_core diptych_torch OpenMP::OpenMP_CXX PRIVATE ${CMAKE_DL_LIBS})

set_property(SOURCE eval/neighbours.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
diptych_link_if_found(diptych FAISS eval/neighbours.cpp "compare all pairs to find duplicates" faiss/Clustering.h faiss)

# See dist/gloo_declarations.h. The folder is searched last, so Gloo's own headers win where there are any.
set(gloo_stand_ins "${CMAKE_CURRENT_BINARY_DIR}/gloo_stand_ins")
foreach(header algorithm common/error context rendezvous/store transport/device)
  file(CONFIGURE OUTPUT "${gloo_stand_ins}/gloo/${header}.h" CONTENT "#include \"dist/gloo_declarations.h\"\n")
endforeach()
target_compile_options(diptych PRIVATE "-idirafter${gloo_stand_ins}")

if(DIPTYCH_CUDA)
  file(GLOB cuda_kernels CONFIGURE_DEPENDS kernels/cuda/*.cu)
  add_library(diptych_cuda_kernels STATIC ${cuda_kernels})
  target_include_directories(diptych_cuda_kernels PRIVATE .)
  diptych_sources(cuda_sources device/cuda dist/cuda ops/cuda)
  target_sources(diptych PRIVATE ${cuda_sources})
  target_link_libraries(diptych PUBLIC diptych_cuda_kernels diptych_torch_cuda)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  set_property(SOURCE api/doctor.cpp PROPERTY COMPILE_DEFINITIONS
    "DIPTYCH_CUDA_BUILD=\"nvcc ${CMAKE_CUDA_COMPILER_VERSION} for ${architectures}\"")
endif()

# ---- The fronts: the program, the C++ library and the Python module ----
diptych_sources(command_sources cli)
list(FILTER command_sources EXCLUDE REGEX "/main.cpp$")
add_library(diptych_commands OBJECT ${command_sources})
diptych_unite(diptych_commands)
target_link_libraries(diptych_commands PUBLIC diptych PRIVATE CLI11::CLI11)

add_executable(diptych_cli cli/main.cpp)
set_target_properties(diptych_cli PROPERTIES OUTPUT_NAME diptych)
target_link_libraries(diptych_cli PRIVATE diptych_commands diptych)

add_library(diptych_shared SHARED)
add_library(diptych::diptych ALIAS diptych_shared)
set_target_properties(diptych_shared PROPERTIES OUTPUT_NAME diptych EXPORT_NAME diptych)
target_link_libraries(diptych_shared PRIVATE diptych)
target_compile_features(diptych_shared INTERFACE cxx_std_17)
target_include_directories(diptych_shared INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:include>")
# It may need a newer C++ library than that of a user's compiler. That one then lies beside it, on the program's run path.
target_link_options(diptych_shared INTERFACE LINKER:--allow-shlib-undefined LINKER:--disable-new-dtags)
include(../cmake/install.cmake)

if(SKBUILD OR DIPTYCH_TESTS)
  # Stores and process groups pass between this module and PyTorch's, so it needs the pybind11 that PyTorch brings.
  if(NOT EXISTS "${TORCH_ROOT}/include/pybind11")
    message(FATAL_ERROR "The PyTorch in ${TORCH_ROOT} has no pybind11 headers. Install those that it was built with.")
  endif()
  Python_add_library(_native MODULE WITH_SOABI EXCLUDE_FROM_ALL python/module.cpp)
  target_link_libraries(_native PRIVATE diptych_commands diptych)
  file(CONFIGURE OUTPUT torch_version.txt CONTENT "${TORCH_VERSION}")
  install(TARGETS _native DESTINATION diptych COMPONENT python EXCLUDE_FROM_ALL)
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/torch_version.txt" DESTINATION diptych COMPONENT python EXCLUDE_FROM_ALL)
endif()
