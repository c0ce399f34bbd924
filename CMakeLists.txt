cmake_minimum_required(VERSION 3.18...4.0)
project(headrace LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native NOMINSIZE FREE_THREADED ${kernels})
target_include_directories(_native PRIVATE native)
target_link_libraries(_native PRIVATE Python::NumPy Threads::Threads)
if(NOT MSVC)
  target_compile_options(_native PRIVATE -Wall -Wextra)
endif()

install(TARGETS _native LIBRARY DESTINATION headrace/_core/data)
