add_executable(bench_worker worker.cpp peak.cpp)
target_include_directories(bench_worker PRIVATE .)
target_link_libraries(bench_worker PRIVATE diptych)
