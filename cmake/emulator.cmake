# libtare_emulated_cuda.so: the CUDA back end of src/cuda, compiled for the host against the GPU that tests/emulator
# emulates. scripts/build-cuda builds the real one.
if(NOT TARE_TESTS)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS src/cuda/*.cc tests/emulator/*.cc)
add_library(tare_emulated_cuda MODULE ${sources})
tare_unity(tare_emulated_cuda "" ${sources})
target_include_directories(tare_emulated_cuda PRIVATE tests/emulator/include src include)
target_link_libraries(tare_emulated_cuda PRIVATE LAPACK::LAPACK)
target_link_options(tare_emulated_cuda PRIVATE LINKER:--no-undefined)
set_target_properties(tare_emulated_cuda PROPERTIES CXX_VISIBILITY_PRESET hidden)

foreach(program devices_test jobs_test pipeline_test)
  add_dependencies(${program} tare_emulated_cuda)
  # The library is found beside the tests, so that no path of the checkout is compiled in.
  target_compile_definitions(${program} PRIVATE TARE_EMULATED_CUDA="libtare_emulated_cuda.so")
endforeach()
