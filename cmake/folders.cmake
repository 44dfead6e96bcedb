# Makes src/<name> the library tare_<name>, and tests/<name> the program <name>_test.
#
# A folder's headers are reached through a link in an include directory of its own, never through src/, so that
# including a folder which USES does not name (directly or through another) fails to compile.
function(tare_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES;LINKS")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cc)
  set(headers ${PROJECT_BINARY_DIR}/headers/${name})
  file(MAKE_DIRECTORY ${headers})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${name} ${headers}/${name} SYMBOLIC)
  list(TRANSFORM arg_USES PREPEND tare_)

  add_library(tare_${name} STATIC ${sources})
  target_include_directories(tare_${name} PUBLIC ${headers} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(tare_${name} PUBLIC ${arg_USES} fmt::fmt PRIVATE ${arg_LINKS})

  file(GLOB tests CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${name}/*.cc)
  if(TARE_TESTS AND tests)
    add_executable(${name}_test ${tests})
    target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    target_link_libraries(${name}_test PRIVATE tare_${name} ${arg_LINKS} GTest::gmock_main)
    gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST)
  endif()
endfunction()
