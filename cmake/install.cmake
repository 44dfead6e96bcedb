# What `cmake --install` gives: the program, and libtare.so with its headers as find_package(tare)'s tare::tare.
include(CMakePackageConfigHelpers)

add_library(tare_library SHARED $<TARGET_OBJECTS:tare_jobs>)
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
set_target_properties(tare_library PROPERTIES OUTPUT_NAME tare EXPORT_NAME tare LINK_DEPENDS ${exports}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_link_options(tare_library PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
target_link_libraries(tare_library PRIVATE tare_jobs)
target_include_directories(tare_library INTERFACE $<INSTALL_INTERFACE:include>)
target_compile_features(tare_library INTERFACE cxx_std_20)

# A process has one libstdc++, and that of a caller's older compiler would lack what tare needs.
find_file(TARE_CXX_RUNTIME libstdc++.so.6 PATH_SUFFIXES lib REQUIRED)
target_link_libraries(tare_library INTERFACE $<INSTALL_INTERFACE:${TARE_CXX_RUNTIME}>)
set_target_properties(tare tare_library PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS tare RUNTIME DESTINATION bin)
install(TARGETS tare_library EXPORT tare LIBRARY DESTINATION lib)
install(DIRECTORY include/tare DESTINATION include)
install(EXPORT tare NAMESPACE tare:: FILE tareConfig.cmake DESTINATION lib/cmake/tare)
write_basic_package_version_file(tareConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tareConfigVersion.cmake DESTINATION lib/cmake/tare)
