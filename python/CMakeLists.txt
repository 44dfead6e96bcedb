# The extension module. For a wheel it is built for the Python that asks; otherwise for that of the tools.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
file(GLOB nanobind_ROOT $ENV{CONDA_PREFIX}/lib/python3.*/site-packages/nanobind/cmake)
find_package(nanobind CONFIG REQUIRED)

set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)  # So that clang-tidy is not run on nanobind itself.
nanobind_add_module(tare_python STABLE_ABI NB_DOMAIN tare NB_SUPPRESS_WARNINGS native.cc options.cc)
set_target_properties(tare_python PROPERTIES OUTPUT_NAME _native EXPORT_COMPILE_COMMANDS ON)
target_link_libraries(tare_python PRIVATE tare_jobs)
target_link_options(tare_python PRIVATE LINKER:--exclude-libs,ALL)

if(SKBUILD)
  install(TARGETS tare_python DESTINATION tare)
  install(TARGETS tare DESTINATION tare/bin)
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY
    COMMAND [[${PROJECT_SOURCE_DIR}/scripts/build-cuda]] --if-wanted [[${PROJECT_BINARY_DIR}]])")
  install(FILES ${PROJECT_BINARY_DIR}/libtare_cuda.so DESTINATION tare/lib OPTIONAL)
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND [[${Python_EXECUTABLE}]]
    [[${CMAKE_CURRENT_SOURCE_DIR}/packaging/bundle_libraries.py]] [[$ENV{CONDA_PREFIX}]] \"\${CMAKE_INSTALL_PREFIX}/tare\")")
endif()
