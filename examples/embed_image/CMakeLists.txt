cmake_minimum_required(VERSION 3.24)
project(embed_image LANGUAGES CXX)

find_package(diptych 0.1 REQUIRED)
add_executable(embed_image main.cpp)
target_link_libraries(embed_image PRIVATE diptych::diptych)
