# Defines the target `diptych_torch` for the LibTorch on CMAKE_PREFIX_PATH, or else for that of Python's PyTorch.
# TorchConfig.cmake is not used: with a CUDA build, which PyTorch's usual wheel is, it fails unless nvcc is there too.
if(Python_EXECUTABLE)
  function(ask_python_for_torch)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" ${ARGN}
        -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
      OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    set(python_torch "${folder}" PARENT_SCOPE)
  endfunction()
  ask_python_for_torch()
  if(NOT python_torch)
    ask_python_for_torch(-E)  # pip hides the installed packages from a build, through PYTHONPATH.
  endif()
  if(NOT python_torch)
    message(FATAL_ERROR "${Python_EXECUTABLE} has no PyTorch. Install the one for your device first: `pip install torch`. "
      "If it is there, install scikit-build-core and add --no-build-isolation.")
  endif()
  find_library(TORCH_CPU_LIBRARY torch_cpu PATHS "${python_torch}/lib" NO_DEFAULT_PATH)
endif()
# The suffix leads from torch.utils.cmake_prefix_path.
find_library(TORCH_CPU_LIBRARY torch_cpu PATH_SUFFIXES ../../lib REQUIRED)

file(REAL_PATH "${TORCH_CPU_LIBRARY}" torch_cpu)  # conda links to it from the Python package.
cmake_path(GET torch_cpu PARENT_PATH TORCH_LIBRARY_DIR)
cmake_path(GET TORCH_LIBRARY_DIR PARENT_PATH TORCH_ROOT)
list(APPEND CMAKE_INSTALL_RPATH "${TORCH_LIBRARY_DIR}")  # CMake would leave it out if it is inside the checkout.

set(version_header "${TORCH_ROOT}/include/torch/headeronly/version.h")
if(EXISTS "${version_header}")
  file(STRINGS "${version_header}" TORCH_VERSION REGEX "define TORCH_VERSION_(MAJOR|MINOR) ")
  string(REGEX MATCHALL "[0-9]+" TORCH_VERSION "${TORCH_VERSION}")
  list(JOIN TORCH_VERSION . TORCH_VERSION)
endif()
if(NOT TORCH_VERSION VERSION_GREATER_EQUAL 2.10)
  message(FATAL_ERROR "diptych needs LibTorch 2.10 or newer with its headers, and that in ${TORCH_ROOT} is not.")
endif()

add_library(diptych_torch INTERFACE IMPORTED)
target_include_directories(diptych_torch INTERFACE "${TORCH_ROOT}/include" "${TORCH_ROOT}/include/torch/csrc/api/include")
target_compile_definitions(diptych_torch INTERFACE USE_DISTRIBUTED USE_C10D_GLOO)
# libtorch.so brings in every device's library. Nothing refers to those, so the linker must be told to keep it.
# libstdc++ goes before it, because PyTorch's wheels export their own copy of std::filesystem, in which remove_all crashes:
# https://github.com/pytorch/pytorch/issues/133437
target_link_libraries(diptych_torch INTERFACE
  "-Wl,--push-state,--no-as-needed,-lstdc++,${TORCH_LIBRARY_DIR}/libtorch.so,--pop-state"
  "${TORCH_LIBRARY_DIR}/libtorch_cpu.so" "${TORCH_LIBRARY_DIR}/libc10.so")
