# Builds two of the examples with clang, against an installed Davit.
cmake_minimum_required(VERSION 3.16)
project(examples C)
find_package(Davit 0.1 REQUIRED)

add_executable(heat heat.c)
target_link_libraries(heat Davit::OpenMP m)

add_library(kernels MODULE kernels.c)
add_executable(first first.c)
target_link_libraries(first Davit::Davit)
