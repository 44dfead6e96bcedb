# The program tare_fuzz, from tests/fuzz. scripts/fuzz builds it with libFuzzer. In any other build it only replays
# files, and a test replays the seeds, so that the targets keep working.
if(NOT TARE_TESTS)
  return()
endif()

set(TARE_FUZZ_LIBRARIES "" CACHE PATH "For scripts/fuzz: the ordinary build that supplies all but the parsers")

file(GLOB targets CONFIGURE_DEPENDS tests/fuzz/*.cc)
if(NOT TARE_FUZZ_LIBRARIES)
  add_executable(tare_fuzz ${targets})
  tare_unity(tare_fuzz ${targets})
  target_compile_options(tare_fuzz PRIVATE -O0)
  target_link_libraries(tare_fuzz PRIVATE tare_layouts tare_eval tare_graph)
  add_test(NAME Fuzz.Seeds COMMAND tare_fuzz ${PROJECT_SOURCE_DIR}/tests/fuzz/seeds)
  return()
endif()

# Instrumenting the kernels would take longer than all of these together, and no parser runs them.
set(parsers
    base/dtype base/error base/nearest base/sizes base/strings
    io/archive io/csv io/field io/http io/hub_answers io/hub_selection io/image* io/json io/model_files io/npy
    io/numpy_layout io/pasted_json io/pickle* io/safetensors io/shard_reader io/text_file io/yaml
    io/file_kinds io/local_paths io/python_source io/side_files
    text/*
    plan/pattern plan/quant_config plan/recipe*
    eval/reference*
    graph/config*
    layouts/awq layouts/compressed_tensors layouts/declaration layouts/fp8 layouts/gptq layouts/modelopt layouts/mxfp4
    model/*_parts model/blocks/rope_config model/config model/families/* model/inventory)
list(TRANSFORM parsers REPLACE ".+" "src/\\0.cc")
file(GLOB parsers CONFIGURE_DEPENDS ${parsers})
list(FILTER targets EXCLUDE REGEX "/replay\\.cc$")
add_executable(tare_fuzz ${parsers} ${targets})
target_include_directories(tare_fuzz PRIVATE src include)
target_precompile_headers(tare_fuzz PRIVATE <algorithm> <filesystem> <functional> <map> <ranges> <fmt/format.h>)

# The linker takes from these only what the instrumented objects lack. Each folder uses only those after it.
foreach(folder IN ITEMS graph eval layouts plan methods model text kernels io formats base)
  target_link_libraries(tare_fuzz PRIVATE ${TARE_FUZZ_LIBRARIES}/libtare_${folder}.a)
  get_target_property(libraries tare_${folder} LINK_LIBRARIES)
  list(FILTER libraries EXCLUDE REGEX "^tare_")
  list(APPEND third_party ${libraries})
endforeach()
target_link_libraries(tare_fuzz PRIVATE ${third_party})
target_link_options(tare_fuzz PRIVATE -fsanitize=fuzzer)
