add_library(pretend_amx MODULE pretend_amx.cpp tile_unit.cpp)
set_target_properties(pretend_amx PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
target_include_directories(pretend_amx PRIVATE ..)
set_source_files_properties(tile_unit.cpp PROPERTIES COMPILE_OPTIONS "-O3;-mavx512f;-mfma")
# It starts before LibTorch first asks what the processor has.
target_link_options(pretend_amx PRIVATE LINKER:-z,initfirst LINKER:--as-needed)
target_link_libraries(pretend_amx PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(tests pretend_amx)
