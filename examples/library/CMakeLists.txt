cmake_minimum_required(VERSION 3.20)
project(quantize_and_measure LANGUAGES CXX)

find_package(tare 0.1 REQUIRED)

add_executable(quantize_and_measure main.cc)
target_link_libraries(quantize_and_measure PRIVATE tare::tare)
