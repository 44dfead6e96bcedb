# Compiles a target's sources as one unit, except that each subdirectory in `apart` is a unit of its own. Most of a
# file's cost is the standard library and nlohmann's templates, which a unit pays once. A name in an unnamed namespace
# must therefore be unique within its unit.
function(tare_unity target apart)
  # With relative paths in the units, clones share their compiled objects and their lint results.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP UNITY_BUILD_RELOCATABLE ON)
  foreach(source IN LISTS ARGN)
    cmake_path(GET source PARENT_PATH directory)
    cmake_path(GET directory FILENAME group)
    if(NOT group IN_LIST apart)
      set(group ${target})
    endif()
    # Highway includes such a file again for each instruction set, so it has to stay a unit of its own.
    file(STRINGS ${source} highway REGEX "hwy/foreach_target.h")
    if(NOT highway)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

# Each test is a process of its own. With TARE_TEST_BATCHES a program's tests are instead dealt into as many processes as
# it has source files, because starting one under the sanitizers takes longer than most tests do.
function(tare_add_tests program)
  if(NOT TARE_TEST_BATCHES)
    gtest_discover_tests(${program} DISCOVERY_MODE PRE_TEST)
    return()
  endif()
  list(LENGTH ARGN count)
  math(EXPR last "${count} - 1")
  foreach(index RANGE ${last})
    add_test(NAME ${program}.${index} COMMAND ${program} --gtest_brief=1)
    set_tests_properties(${program}.${index} PROPERTIES ENVIRONMENT "GTEST_TOTAL_SHARDS=${count};GTEST_SHARD_INDEX=${index}")
  endforeach()
endfunction()

# Makes src/<name> the library tare_<name>, and tests/<name> the program <name>_test. A COLD folder has no loop that
# matters to a job's time, and is optimized less so that it compiles sooner. A HOT one has loops that the compiler
# must vectorize.
#
# A folder's headers are reached through a link in an include directory of its own, never through src/, so that
# including a folder which USES does not name (directly or through another) fails to compile.
function(tare_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "COLD;HOT" "" "APART;USES;LINKS")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cc)
  set(headers ${PROJECT_BINARY_DIR}/headers/${name})
  file(MAKE_DIRECTORY ${headers})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${name} ${headers}/${name} SYMBOLIC)
  list(TRANSFORM arg_USES PREPEND tare_)

  add_library(tare_${name} STATIC ${sources})
  tare_unity(tare_${name} "${arg_APART}" ${sources})
  target_include_directories(tare_${name} PUBLIC ${headers} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(tare_${name} PUBLIC ${arg_USES} fmt::fmt PRIVATE ${arg_LINKS})
  if(arg_COLD)
    target_compile_options(tare_${name} PRIVATE ${TARE_COLD_FLAGS})
  elseif(arg_HOT)
    target_compile_options(tare_${name} PRIVATE ${TARE_HOT_FLAGS})
  endif()

  file(GLOB_RECURSE tests CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${name}/*.cc)
  if(TARE_TESTS AND tests)
    add_executable(${name}_test ${tests})
    tare_unity(${name}_test "" ${tests})
    target_compile_options(${name}_test PRIVATE -O0)
    target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    target_link_libraries(${name}_test PRIVATE tare_${name} ${arg_LINKS} GTest::gmock_main)
    tare_add_tests(${name}_test ${tests})
  endif()
endfunction()

# Writes a header with a call of the macro for each source in a directory, so that a new file needs no other mention.
function(tare_list directory macro header)
  set(directory ${PROJECT_SOURCE_DIR}/src/${directory})
  file(GLOB names CONFIGURE_DEPENDS RELATIVE ${directory} ${directory}/*.cc)
  list(TRANSFORM names REPLACE "(.*)\\.cc" "${macro}(\\1)")
  list(JOIN names "\n" names)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/headers/${header} CONTENT "${names}\n")
endfunction()
