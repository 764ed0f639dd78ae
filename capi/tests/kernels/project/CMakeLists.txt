# One program that CUDA's linker makes, from relocatable code, and one that C++'s does.
cmake_minimum_required(VERSION 3.21)
project(sample LANGUAGES CXX CUDA)
find_package(CUDAToolkit REQUIRED)

add_executable(separate kernel.cu helper.cu)
target_link_libraries(separate CUDA::cudart)
set_target_properties(separate PROPERTIES CUDA_SEPARABLE_COMPILATION ON CUDA_ARCHITECTURES "60;80")

add_executable(mixed host.cpp ../programs/vector_add.cu)
target_include_directories(mixed PRIVATE ../..)
target_include_directories(mixed PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
